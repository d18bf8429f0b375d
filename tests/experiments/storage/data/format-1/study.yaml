name: format-1
envs:
  Peaks-v0:
    id: Peaks-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..0
budget: {steps: 150}
evaluation: {points: 2, episodes: 2, final_episodes: 8}
agent:
  kind: pdqn
  hidden: [4]
  batch_size: 8
  learning_starts: 8
  learning_rate: 0.02
  gamma: 0.99
  replay_size: 100000
  train_every: 1
  updates_per_step: 1
  target_every: null
  tau: 0.01
  clip_norm: 10.0
  epsilon: {start: 1.0, end: 0.1, steps: 5000, episodes: null}
  n_step: 1
  sampling: uniform
  reward_clip: null
  reward_scale: auto
  scale_observations: auto
  actor_hidden: null
  actor_learning_rate: 0.0003
  actor_tau: 0.01
  output_sd: null
  actor_output_sd: 0.0001
  initial_policy: null
  explore_parameters: true
  parameter_noise: 0.1
  noise_memory: 0.0
  critic: multipass
  shared_layers: 0
  block_false_gradients: false
  weighting: none
  indexed: false
  zero_index_gradients: false
arms:
  multipass: {}
  split: {critic: split}
  paddpg:
    kind: paddpg
    hidden: [4]
    batch_size: 8
    learning_starts: 8
    learning_rate: 0.02
    gamma: 0.99
    replay_size: 100000
    train_every: 1
    updates_per_step: 1
    target_every: null
    tau: 0.01
    clip_norm: 10.0
    epsilon: {start: 1.0, end: 0.1, steps: 5000, episodes: null}
    n_step: 1
    sampling: uniform
    reward_clip: null
    reward_scale: auto
    scale_observations: auto
    actor_hidden: null
    actor_learning_rate: 0.0003
    actor_tau: 0.01
    output_sd: null
    actor_output_sd: 0.0001
    initial_policy: null
    explore_parameters: true
    parameter_noise: 0.1
    noise_memory: 0.0
  dueling:
    kind: dqn
    hidden: [4]
    batch_size: 8
    learning_starts: 8
    learning_rate: 0.02
    bins: 3
    dueling: true
    gamma: 0.99
    replay_size: 100000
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
    scale_observations: auto
    double: false
    huber: false
    prioritized: false
    priority_alpha: 0.6
    priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
    policy_evaluation: false
  hppo:
    kind: hppo
    hidden: [4]
    rollout_steps: 32
    batch_size: 16
    epochs: 2
    learning_rate: 0.0003
    gamma: 0.99
    trace_decay: 0.95
    clip_ratio: 0.2
    clip_norm: 0.5
    entropy_bonus: 0.01
    parameter_noise: 0.5
    initial_policy: null
    reward_scale: auto
    scale_observations: auto
  qpamdp:
    kind: qpamdp
    initial_episodes: 5
    rollouts: 5
    actor_updates: 2
    relearning_episodes: 5
    basis: {order: 3, coupling: 2, observations: null, rate_divisor: 1.0}
    gamma: 0.99
    discount_ticks: false
    trace_decay: 0.5
    learning_rate: 0.05
    adaptive_rate: true
    temperature: 1.0
    cooling: 0.995
    initial_policy: null
    policy_observations: null
    baseline_observations: null
    scale_observations: true
    parameter_noise: 0.2
    actor_learning_rate: 0.25
    normalise_gradient: true
    ridge: 0.1
tensorboard: false
