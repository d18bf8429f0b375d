name: tuning-epsilon
question: Do tasks with more actions want a larger epsilon?
profile: paper
envs:
  Noisy chain:
    id: NoisyChain-v0
    kwargs: {gap: 1, noise: 0.5}
    decoys: 0
    agent: {}
seeds: 0..49
budget: {steps: 6000}
evaluation: {points: 20, episodes: 20, final_episodes: 100}
agent:
  kind: dqn
  double: true
  dueling: true
  learning_starts: 64
  hidden: [64, 64]
  learning_rate: 0.001
  gamma: 0.99
  batch_size: 64
  replay_size: 100000
  train_every: 1
  updates_per_step: 1
  target_every: 100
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
  epsilon: [0.05, 0.1, 0.2, 0.4]
  env.kwargs.actions: [2, 8, 32]
tensorboard: false
claims:
- {id: more-actions-more-epsilon, text: 'A larger epsilon helps more when there are more actions. (On
    a noisy chain, not Berzerk.)', metric: eval_auc, expect: 'interaction(log(epsilon), log(env.kwargs.actions))
    > 0', source: Xingzhe.AI's D3QN tutorial}
