name: discretisation
question: Does a finer grid of parameters make DQN learn more slowly, and does MP-DQN beat every 
  grid?
profile: paper
envs:
  Platform:
    id: Platform-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..29
budget: {episodes: 40000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent:
  kind: dqn
  hidden: [128]
  gamma: 0.9
  batch_size: 128
  replay_size: 10000
  learning_starts: 500
  learning_rate: 0.001
  tau: 0.1
  clip_norm: 10
  reward_scale: 1
  epsilon: {start: 1.0, end: 0.01, steps: null, episodes: 1000}
  scale_observations: true
  train_every: 1
  updates_per_step: 1
  target_every: null
  n_step: 1
  sampling: uniform
  reward_clip: null
  double: false
  dueling: false
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  policy_evaluation: false
factors:
  bins: [3, 9, 27, 81]
arms:
  MP-DQN:
    kind: pdqn
    hidden: [128]
    gamma: 0.9
    batch_size: 128
    replay_size: 10000
    learning_starts: 500
    learning_rate: 0.001
    tau: 0.1
    clip_norm: 10
    reward_scale: 1
    epsilon: {start: 1.0, end: 0.01, steps: null, episodes: 1000}
    scale_observations: true
    critic: multipass
    actor_learning_rate: 0.0001
    actor_tau: 0.001
    explore_parameters: false
    parameter_noise: 0.0001
    noise_memory: 0.85
    initial_policy:
    - [3]
    - [10]
    - [400]
    train_every: 1
    updates_per_step: 1
    target_every: null
    n_step: 1
    sampling: uniform
    reward_clip: null
    actor_hidden: null
    output_sd: null
    actor_output_sd: 0.0001
    shared_layers: 0
    block_false_gradients: false
    weighting: none
    indexed: false
    zero_index_gradients: false
tensorboard: false
claims:
- {id: finer-is-harder, text: 'The finer the grid, the more slowly DQN learns.', metric: eval_auc, 
    expect: effect(log(bins)) < 0}
- {id: beats-3-bins, text: MP-DQN learns faster than DQN with 3 values a parameter., metric: 
    eval_auc, expect: MP-DQN > bins=3}
- {id: beats-9-bins, text: MP-DQN learns faster than DQN with 9 values a parameter., metric: 
    eval_auc, expect: MP-DQN > bins=9}
- {id: beats-27-bins, text: MP-DQN learns faster than DQN with 27 values a parameter., metric: 
    eval_auc, expect: MP-DQN > bins=27}
- {id: beats-81-bins, text: MP-DQN learns faster than DQN with 81 values a parameter., metric: 
    eval_auc, expect: MP-DQN > bins=81}
