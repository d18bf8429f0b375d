name: rainbow
question: Which of Rainbow's six components matter?
envs: [CartPole-v1]
seeds: 20
budget: {steps: 30000}
agent:
  kind: dqn
  double: true
  dueling: true
  prioritized: true
  priority_alpha: 0.5
  n_step: 3
  noisy: true
  distribution: categorical
  value_range: [0, 100]
  optimizer_eps: 1.5e-4
  target_every: {steps: 100}
ablate:
  Double: {double: false}
  Dueling: {dueling: false}
  Prioritized: {prioritized: false}
  3-step: {n_step: 1}
  Noisy: {noisy: false}
  C51: {distribution: null}
claims:
  - {id: each-helps, metric: eval_auc, expect: Full > *}
