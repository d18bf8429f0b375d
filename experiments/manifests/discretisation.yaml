name: discretisation
question: Does a finer grid of parameters make DQN learn more slowly, and does MP-DQN beat every grid?

# All arms use the critic settings of Bester, James and Konidaris (2019).
envs: {Platform: Platform-v0}
seeds: 10
budget: {episodes: 10000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent: &shared
  kind: dqn
  hidden: [128]
  gamma: 0.9
  batch_size: 128
  replay_size: 10000
  learning_starts: 500
  learning_rate: 1e-3
  tau: 0.1
  clip_norm: 10
  reward_scale: 1
  epsilon: {start: 1, end: 0.01, episodes: 1000}
  scale_observations: true
factors:
  bins: [3, 9, 27, 81]
arms:
  MP-DQN:  # with the authors' initial policy, which does not apply to a grid
    <<: *shared
    kind: pdqn
    critic: multipass
    actor_learning_rate: 1e-4
    actor_tau: 0.001
    explore_parameters: false
    parameter_noise: 1e-4
    noise_memory: 0.85
    initial_policy: [[3], [10], [400]]

claims:
  - id: finer-is-harder
    text: The finer the grid, the more slowly DQN learns.
    metric: eval_auc
    expect: effect(log(bins)) < 0
  - id: beats-3-bins
    text: MP-DQN learns faster than DQN with 3 values a parameter.
    metric: eval_auc
    expect: MP-DQN > bins=3
  - id: beats-9-bins
    text: MP-DQN learns faster than DQN with 9 values a parameter.
    metric: eval_auc
    expect: MP-DQN > bins=9
  - id: beats-27-bins
    text: MP-DQN learns faster than DQN with 27 values a parameter.
    metric: eval_auc
    expect: MP-DQN > bins=27
  - id: beats-81-bins
    text: MP-DQN learns faster than DQN with 81 values a parameter.
    metric: eval_auc
    expect: MP-DQN > bins=81

profiles:
  paper: {seeds: 30, budget: {episodes: 40000}}
