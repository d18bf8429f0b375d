name: dueling-corridor
question: Does a dueling network learn Q-values more accurately, the more so with more actions?
profile: paper
envs:
  Corridor:
    id: Corridor-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..49
budget: {steps: 20000}
evaluation: {points: 20, episodes: 2, final_episodes: 2}
agent:
  kind: dqn
  policy_evaluation: true
  epsilon: 0.2
  hidden: [50, 50]
  gamma: 0.99
  batch_size: 32
  replay_size: 20000
  target_every: 10
  learning_rate: 0.001
  learning_starts: 500
  train_every: 1
  updates_per_step: 1
  tau: null
  clip_norm: null
  n_step: 1
  sampling: uniform
  reward_clip: null
  reward_scale: 1.0
  scale_observations: auto
  double: false
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  bins: null
factors:
  dueling: [false, true]
  env.kwargs.actions: [5, 10, 20]
probes:
  exact: {}
tensorboard: false
claims:
- {id: more-accurate, text: 'Dueling has a smaller error over training. (On the corridor, not Berzerk.)',
  metric: 'mean(q_error, step <= 20000)', expect: effect(dueling) < 0, source: Wang et al. 2016}
- {id: more-so-with-more-actions, text: 'Its advantage grows with the number of actions. (On the corridor,
    not Berzerk.)', metric: 'mean(q_error, step <= 20000)', expect: 'interaction(dueling, env.kwargs.actions)
    < 0', source: Wang et al. 2016}
