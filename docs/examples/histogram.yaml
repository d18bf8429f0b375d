name: histogram
envs: [CartPole-v1]
seeds: 10
budget: {steps: 20000}
agent: &shared {kind: dqn, double: true, n_step: 3, value_range: [0, 100]}
arms:
  DQN: {}
  C51: {distribution: categorical}
  HL-Gauss: {<<: *shared, kind: histogram:HistogramDQN}
claims:
  - {id: classification, metric: eval_auc, expect: HL-Gauss > DQN}
