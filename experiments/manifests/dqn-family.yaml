name: dqn-family
question: What do Double and Dueling each add to DQN?

# These settings maximized the final CartPole return, averaged over the four arms, on seeds >= 1000.
envs: {CartPole: CartPole-v1, Acrobot: Acrobot-v1}
seeds: 20
budget: {steps: 50000}
evaluation: {points: 20, episodes: 10, final_episodes: 100}
agent:
  kind: dqn
  hidden: [64, 64]
  learning_rate: 1e-3
  gamma: 0.99
  batch_size: 128
  replay_size: 50000
  learning_starts: 1000
  target_every: 100
  epsilon: {start: 1, end: 0.05, steps: 10000}
  scale_observations: false
factors:
  double: [false, true]
  dueling: [false, true]
labels:
  DQN: {double: false, dueling: false}
  Double: {double: true, dueling: false}
  Dueling: {double: false, dueling: true}
  D3QN: {double: true, dueling: true}
probes: [values]

claims:
  - id: double-overestimates-less
    text: Double Q-learning lowers overestimation over training. (On classic control, not Berzerk.)
    metric: mean(overestimation, step <= 50000)
    expect: effect(double) < 0
    source: van Hasselt et al. 2016
  - id: dueling-learns-faster
    text: A dueling network learns faster. (On classic control, not Berzerk.)
    metric: eval_auc
    expect: effect(dueling) > 0
    source: Wang et al. 2016
  - id: d3qn-learns-faster
    text: D3QN learns faster than DQN. (On classic control, not Berzerk.)
    metric: eval_auc
    expect: D3QN > DQN
    source: Xingzhe.AI's D3QN tutorial
  - id: benefits-add-up
    text: >-
      D3QN has the benefits of both, in that neither changes the other's effect by 40, a tenth of the
      scores' range. (On classic control, not Berzerk.)
    metric: eval_auc
    expect: interaction(double, dueling) ~ 0
    margin: 40
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 50, budget: {steps: 100000}}
