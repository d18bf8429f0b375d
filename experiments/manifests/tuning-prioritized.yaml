name: tuning-prioritized
question: Does prioritised replay give a clear gain?

envs: {CartPole: CartPole-v1, Acrobot: Acrobot-v1}
seeds: 20
budget: {steps: 50000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  scale_observations: false
  priority_beta: {start: 0.4, end: 1, steps: 50000}
arms:
  Uniform: {prioritized: false}
  Prioritised: {prioritized: true}

claims:
  - id: no-clear-gain
    text: >-
      Prioritised replay changes the return over training by less than 40, a tenth of the scores'
      range. (On classic control, not Berzerk.)
    metric: eval_auc
    expect: Prioritised ~ Uniform
    margin: 40
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 50}
