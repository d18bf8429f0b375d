name: berzerk
question: Does D3QN learn Berzerk-RAM in 160,000 steps, and faster with epsilon 0.2 than 0.1?
profile: paper
envs:
  Berzerk:
    id: Berzerk-ram-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..5
budget: {steps: 160000}
evaluation: {points: 20, episodes: 10, final_episodes: 50}
agent:
  kind: dqn
  hidden: [512, 256, 256]
  learning_rate: 0.0001
  gamma: 0.99
  batch_size: 256
  learning_starts: 1024
  target_every: 200
  replay_size: 50000
  epsilon: 0.2
  train_every: 1
  updates_per_step: 1
  tau: null
  clip_norm: null
  n_step: 1
  sampling: uniform
  reward_clip: null
  reward_scale: 1.0
  scale_observations: auto
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  bins: null
  policy_evaluation: false
factors:
  double: [true]
  dueling: [true]
labels:
  D3QN: {double: true, dueling: true}
arms:
  D3QN, epsilon 0.1: {double: true, dueling: true, epsilon: 0.1}
  Random: {kind: random}
tensorboard: false
claims:
- {id: learns, text: D3QN ends with a higher score than random play., metric: eval_return, expect: 
    D3QN > Random}
- {id: epsilon, text: Epsilon 0.2 learns faster than 0.1., metric: eval_auc, expect: 'D3QN > D3QN, epsilon
    0.1', source: Xingzhe.AI's D3QN tutorial}
