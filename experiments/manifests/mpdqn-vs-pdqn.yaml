name: mpdqn-vs-pdqn
question: Does hiding the other actions' parameters from each Q-value help?

# The settings are those of the scripts published with Bester, James and Konidaris (2019).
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
seeds: 20
budget: {episodes: 10000}
evaluation: {points: 20, episodes: 20, final_episodes: 1000}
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
probes: [leakage]

claims:
  - id: pdqn-leaks
    text: P-DQN's Q-values depend on other actions' parameters, for over a tenth of their gradient.
    metric: leakage
    expect: P-DQN > 0.1
    source: Bester et al. 2019
  - id: mpdqn-does-not-leak
    text: MP-DQN's Q-values depend on their own parameters alone.
    metric: leakage
    expect: every MP-DQN < 1e-6
    source: Bester et al. 2019
  - id: learns-faster
    text: MP-DQN learns faster than P-DQN.
    metric: eval_auc
    expect: MP-DQN > P-DQN
    source: Bester et al. 2019
  - id: ends-higher
    text: MP-DQN ends with a higher return than P-DQN.
    metric: eval_return
    expect: MP-DQN > P-DQN
    source: Bester et al. 2019

profiles:
  paper:
    seeds: 30
    envs:
      Platform: {budget: {episodes: 80000}}
      Goal: {budget: {episodes: 100000}}
