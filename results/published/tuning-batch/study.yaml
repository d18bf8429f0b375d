name: tuning-batch
question: Does the batch size have to be found by trial, and may a batch be one contiguous block?
profile: paper
envs:
  CartPole:
    id: CartPole-v1
    kwargs: {}
    decoys: 0
    agent: {}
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
  scale_observations: false
  hidden: [64, 64]
  learning_rate: 0.001
  gamma: 0.99
  replay_size: 100000
  learning_starts: 500
  train_every: 1
  updates_per_step: 1
  target_every: 100
  tau: null
  clip_norm: null
  epsilon: {start: 1.0, end: 0.05, steps: 10000, episodes: null}
  n_step: 1
  reward_clip: null
  reward_scale: 1.0
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  bins: null
  policy_evaluation: false
factors:
  batch_size: [16, 64, 256]
  sampling: [uniform, contiguous]
tensorboard: false
claims:
- {id: size-matters, text: 'Larger batches learn in fewer steps, so the size is worth trying out. (On
    classic control, not Berzerk.)', metric: eval_auc, expect: effect(log(batch_size)) > 0, source: 
    Xingzhe.AI's D3QN tutorial}
- {id: contiguous-is-worse, text: 'Contiguous batches learn more slowly than uniform ones. (On classic
    control, not Berzerk.)', metric: eval_auc, expect: effect(sampling) < 0}
