name: tuning-replay
question: Should replay hold 2^17 to 2^20 transitions?
profile: paper
envs:
  CartPole:
    id: CartPole-v1
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..19
budget: {steps: 1500000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  train_every: 4
  scale_observations: false
  hidden: [64, 64]
  learning_rate: 0.001
  gamma: 0.99
  batch_size: 64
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
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  bins: null
  policy_evaluation: false
factors:
  replay_size: [2048, 16384, 131072, 1048576]
tensorboard: false
claims:
- {id: beats-a-small-replay, text: 'A replay of 2^17 does better over training than one of 2^11. (On CartPole,
    not Berzerk.)', metric: eval_auc, expect: replay_size=131072 > replay_size=2048, source: 
    Xingzhe.AI's D3QN tutorial}
- {id: beats-a-middling-replay, text: 'It also does better than one of 2^14. (On CartPole, not Berzerk.)',
  metric: eval_auc, expect: replay_size=131072 > replay_size=16384, source: Xingzhe.AI's D3QN 
    tutorial}
- {id: flat-within-the-range, text: 'Between 2^17 and 2^20 the size hardly matters. (On CartPole, not
    Berzerk.)', metric: eval_auc, expect: replay_size=1048576 ~ replay_size=131072, margin: 50.0, 
    source: Xingzhe.AI's D3QN tutorial}
