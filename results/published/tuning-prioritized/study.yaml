name: tuning-prioritized
question: Does prioritised replay give a clear gain?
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
seeds: 0..49
budget: {steps: 50000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  scale_observations: false
  priority_beta: {start: 0.4, end: 1.0, steps: 50000, episodes: null}
  hidden: [64, 64]
  learning_rate: 0.001
  gamma: 0.99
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
  priority_alpha: 0.6
  bins: null
  policy_evaluation: false
arms:
  Uniform: {prioritized: false}
  Prioritised: {prioritized: true}
tensorboard: false
claims:
- {id: no-clear-gain, text: "Prioritised replay changes the return over training by less than 40, a tenth
    of the scores' range. (On classic control, not Berzerk.)", metric: eval_auc, expect: Prioritised
    ~ Uniform, margin: 40.0, source: Xingzhe.AI's D3QN tutorial}
