name: leakage-mechanism
question: By which route does leakage cost P-DQN its score, false gradients or leaky values?
profile: paper
envs:
  Platform:
    id: Platform-v0
    kwargs: {}
    decoys: 0
    agent:
      hidden: [128]
      gamma: 0.9
      replay_size: 10000
      learning_starts: 500
      actor_learning_rate: 0.0001
      clip_norm: 10
      reward_scale: 1
      initial_policy:
      - [3]
      - [10]
      - [400]
  Goal:
    id: Goal-v0
    kwargs: {}
    decoys: 0
    agent:
      hidden: [256]
      gamma: 0.95
      replay_size: 20000
      learning_starts: 128
      actor_learning_rate: 1e-05
      clip_norm: 1
      reward_scale: 0.02
      output_sd: 1e-05
      actor_output_sd: 1e-05
      initial_policy:
      - - constant: 2.5
          observations: {'10': 1, '14': 1.25}
        - observations: {'11': 0.8333333333, '15': 1.6666666667}
      - [6.01]
      - [-6.01]
  Peaks:
    id: Peaks-v0
    kwargs: {actions: 8}
    decoys: 0
    agent:
      hidden: [64]
      batch_size: 64
      gamma: 0.9
      learning_starts: 256
      actor_learning_rate: 0.001
      reward_scale: 1
      epsilon: {start: 1, end: 0.1, episodes: 500}
      explore_parameters: true
      parameter_noise: 0.1
      noise_memory: 0
    budget: {episodes: 3000}
seeds: 0..29
budget: {episodes: 20000}
evaluation: {points: 20, episodes: 20, final_episodes: 500}
agent:
  kind: pdqn
  batch_size: 128
  learning_rate: 0.001
  tau: 0.1
  actor_tau: 0.001
  epsilon: {start: 1, end: 0.01, episodes: 1000}
  explore_parameters: false
  parameter_noise: 0.0001
  noise_memory: 0.85
  scale_observations: true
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
  replay_size: 100000
  clip_norm: 10.0
  initial_policy: null
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
  Blocked: {critic: joint, block_false_gradients: true}
  Wide:
    critic: joint
    per_env:
      Platform:
        hidden: [384]
        actor_hidden: [128]
      Goal:
        hidden: [768]
        actor_hidden: [256]
      Peaks:
        hidden: [512]
        actor_hidden: [64]
probes:
  leakage: {states: 64, final_states: 1024}
  exact: {}
tensorboard: false
claims:
- {id: false-gradients-hurt, text: Blocking the false gradients alone makes P-DQN learn faster., 
    metric: eval_auc, expect: Blocked > P-DQN}
- {id: leaky-values-hurt, text: 'With the false gradients blocked, removing the leak from the values helps
    further.', metric: eval_auc, expect: MP-DQN > Blocked}
- {id: not-only-compute, text: MP-DQN learns faster than a P-DQN that is given as much arithmetic., 
    metric: eval_auc, expect: MP-DQN > Wide}
- {id: exact-regret, text: MP-DQN's greedy actions have less regret than P-DQN's., metric: regret, 
    expect: MP-DQN < P-DQN, env: Peaks}
- {id: exact-error, text: MP-DQN's Q-values are nearer the true ones than P-DQN's., metric: q_error, 
    expect: MP-DQN < P-DQN, env: Peaks}
