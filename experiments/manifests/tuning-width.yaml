name: tuning-width
question: Do layers wider than 1,024 do worse?

envs: {Acrobot: Acrobot-v1}
seeds: 10
budget: {steps: 30000}
evaluation: {points: 15, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  hidden: [64]
  train_every: 2
factors:
  hidden.0: [64, 256, 1024, 2048, 4096]

claims:
  - id: too-wide
    text: A layer of 4,096 learns more slowly than one of 1,024. (On Acrobot, not Berzerk.)
    metric: eval_auc
    expect: hidden.0=4096 < hidden.0=1024
    source: Xingzhe.AI's D3QN tutorial
  - id: ends-lower
    text: It also ends lower. (On Acrobot, not Berzerk.)
    metric: eval_return
    expect: hidden.0=4096 < hidden.0=1024
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 20, budget: {steps: 100000}}
