name: tuning-gamma
question: Does gamma 1 let Q-values blow up, and is 0.95 to 0.995 safe?
profile: paper
envs:
  CartPole:
    id: CartPole-v1
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..19
budget: {steps: 300000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  scale_observations: false
  hidden: [64, 64]
  learning_rate: 0.001
  batch_size: 64
  replay_size: 100000
  learning_starts: 500
  train_every: 1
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
  gamma: [0.9, 0.95, 0.99, 0.995, 1]
probes:
  values: {states: 256, final_states: 4096, replays: 4, final_replays: 20, tail: 0.25}
tensorboard: false
claims:
- {id: blows-up, text: 'With gamma 1, Q-values pass the most that an episode can pay. (On CartPole, not
    Berzerk.)', metric: mean_q, expect: gamma=1 > 500, source: Xingzhe.AI's D3QN tutorial}
- {id: safe-at-0.95, text: "With gamma 0.95, no run's mean Q-value is twice the true limit. (On CartPole,
    not Berzerk.)", metric: mean_q, expect: every gamma=0.95 < 40, source: Xingzhe.AI's D3QN 
    tutorial}
- {id: safe-at-0.995, text: 'Nor with gamma 0.995. (On CartPole, not Berzerk.)', metric: mean_q, 
    expect: every gamma=0.995 < 400, source: Xingzhe.AI's D3QN tutorial}
- {id: scores-suffer, text: 'Gamma 1 does worse over training than 0.99. (On CartPole, not Berzerk.)',
  metric: eval_auc, expect: gamma=1 < gamma=0.99, source: Xingzhe.AI's D3QN tutorial}
