name: mellowmax
envs: [CartPole-v1]
seeds: 10
budget: {steps: 10000}
agent: &shared {kind: dqn, hidden: [64, 64]}
arms:
  DQN: {}
  Mellow: {<<: *shared, kind: mellowmax:MellowDQN, omega: 1}
probes:
  - action_gap:ActionGap: {states: 128}
claims:
  - {id: lower, text: Mellowmax lowers the Q-values., metric: mean_q, expect: Mellow < DQN}
