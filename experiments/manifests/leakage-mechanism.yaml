name: leakage-mechanism
question: By which route does leakage cost P-DQN its score, false gradients or leaky values?

# Platform and Goal use the settings of Bester, James and Konidaris (2019).
envs:
  Platform:
    id: Platform-v0
    agent:
      hidden: [128]
      gamma: 0.9
      replay_size: 10000
      learning_starts: 500
      actor_learning_rate: 1e-4
      clip_norm: 10
      reward_scale: 1
      initial_policy: [[3], [10], [400]]
  Goal:
    id: Goal-v0
    agent:
      hidden: [256]
      gamma: 0.95
      replay_size: 20000
      learning_starts: 128
      actor_learning_rate: 1e-5
      clip_norm: 1
      reward_scale: 0.02
      output_sd: 1e-5
      actor_output_sd: 1e-5
      initial_policy:
        - - {constant: 2.5, observations: {10: 1, 14: 1.25}}
          - {observations: {11: 0.8333333333, 15: 1.6666666667}}
        - [6.01]
        - [-6.01]
  Peaks:  # has a closed-form solution, so regret and Q error are exact
    id: Peaks-v0
    kwargs: {actions: 8}
    budget: {episodes: 3000}
    agent:
      hidden: [64]
      batch_size: 64
      gamma: 0.9
      learning_starts: 256
      actor_learning_rate: 1e-3
      reward_scale: 1
      epsilon: {start: 1, end: 0.1, episodes: 500}
      explore_parameters: true
      parameter_noise: 0.1
      noise_memory: 0
seeds: 10
budget: {episodes: 10000}
evaluation: {points: 20, episodes: 20, final_episodes: 500}
agent:
  kind: pdqn
  batch_size: 128
  learning_rate: 1e-3
  tau: 0.1
  actor_tau: 0.001
  epsilon: {start: 1, end: 0.01, episodes: 1000}
  explore_parameters: false
  parameter_noise: 1e-4
  noise_memory: 0.85
  scale_observations: true
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
  Blocked: {critic: joint, block_false_gradients: true}  # values leak; gradients do not
  Wide:  # a joint critic K times as wide, to match the FLOPs of K separate forward passes
    critic: joint
    per_env:
      Platform: {hidden: [384], actor_hidden: [128]}
      Goal: {hidden: [768], actor_hidden: [256]}
      Peaks: {hidden: [512], actor_hidden: [64]}
probes: [leakage, exact]

claims:
  - id: false-gradients-hurt
    text: Blocking the false gradients alone makes P-DQN learn faster.
    metric: eval_auc
    expect: Blocked > P-DQN
  - id: leaky-values-hurt
    text: With the false gradients blocked, removing the leak from the values helps further.
    metric: eval_auc
    expect: MP-DQN > Blocked
  - id: not-only-compute
    text: MP-DQN learns faster than a P-DQN that is given as much arithmetic.
    metric: eval_auc
    expect: MP-DQN > Wide
  - id: exact-regret
    text: MP-DQN's greedy actions have less regret than P-DQN's.
    env: Peaks
    metric: regret
    expect: MP-DQN < P-DQN
  - id: exact-error
    text: MP-DQN's Q-values are nearer the true ones than P-DQN's.
    env: Peaks
    metric: q_error
    expect: MP-DQN < P-DQN

profiles:
  paper: {seeds: 30, budget: {episodes: 20000}}
