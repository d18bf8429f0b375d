name: tuning-width
question: Do layers wider than 1,024 do worse?
profile: paper
envs:
  Acrobot:
    id: Acrobot-v1
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..19
budget: {steps: 100000}
evaluation: {points: 15, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  hidden: [64]
  train_every: 2
  learning_rate: 0.001
  gamma: 0.99
  batch_size: 64
  replay_size: 100000
  learning_starts: 500
  updates_per_step: 1
  target_every: 100
  tau: null
  clip_norm: null
  epsilon: {start: 1.0, end: 0.05, steps: 10000, episodes: null}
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
  hidden.0: [64, 256, 1024, 2048, 4096]
tensorboard: false
claims:
- {id: too-wide, text: 'A layer of 4,096 learns more slowly than one of 1,024. (On Acrobot, not Berzerk.)',
  metric: eval_auc, expect: hidden.0=4096 < hidden.0=1024, source: Xingzhe.AI's D3QN tutorial}
- {id: ends-lower, text: 'It also ends lower. (On Acrobot, not Berzerk.)', metric: eval_return, 
    expect: hidden.0=4096 < hidden.0=1024, source: Xingzhe.AI's D3QN tutorial}
