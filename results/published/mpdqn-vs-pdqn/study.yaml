name: mpdqn-vs-pdqn
question: Does hiding the other actions' parameters from each Q-value help?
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
    budget: {episodes: 80000}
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
    budget: {episodes: 100000}
seeds: 0..29
budget: {episodes: 10000}
evaluation: {points: 20, episodes: 20, final_episodes: 1000}
agent:
  kind: pdqn
  batch_size: 128
  learning_rate: 0.001
  tau: 0.1
  actor_tau: 0.001
  epsilon: {start: 1.0, end: 0.01, steps: null, episodes: 1000}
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
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
probes:
  leakage: {states: 64, final_states: 1024}
tensorboard: false
claims:
- {id: pdqn-leaks, text: "P-DQN's Q-values depend on other actions' parameters, for over a tenth of their
    gradient.", metric: leakage, expect: P-DQN > 0.1, source: Bester et al. 2019}
- {id: mpdqn-does-not-leak, text: MP-DQN's Q-values depend on their own parameters alone., metric: 
    leakage, expect: every MP-DQN < 1e-6, source: Bester et al. 2019}
- {id: learns-faster, text: MP-DQN learns faster than P-DQN., metric: eval_auc, expect: MP-DQN > 
    P-DQN, source: Bester et al. 2019}
- {id: ends-higher, text: MP-DQN ends with a higher return than P-DQN., metric: eval_return, expect: 
    MP-DQN > P-DQN, source: Bester et al. 2019}
