name: tuning-batch
question: Does the batch size have to be found by trial, and may a batch be one contiguous block?

envs: {CartPole: CartPole-v1, Acrobot: Acrobot-v1}
seeds: 10
budget: {steps: 30000}
evaluation: {points: 15, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  scale_observations: false
factors:
  batch_size: [16, 64, 256]
  sampling: [uniform, contiguous]

claims:
  - id: size-matters
    text: >-
      Larger batches learn in fewer steps, so the size is worth trying out. (On classic control, not
      Berzerk.)
    metric: eval_auc
    expect: effect(log(batch_size)) > 0
    source: Xingzhe.AI's D3QN tutorial
  - id: contiguous-is-worse
    text: Contiguous batches learn more slowly than uniform ones. (On classic control, not Berzerk.)
    metric: eval_auc
    expect: effect(sampling) < 0

profiles:
  paper: {seeds: 20, budget: {steps: 100000}}
