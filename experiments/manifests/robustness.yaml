name: robustness
question: Does MP-DQN's lead over P-DQN survive changes to the protocol?

# Each environment changes one element of the protocol of Bester, James and Konidaris (2019).
envs:
  Platform, equal steps:  # an episode budget gives the better agent more steps
    id: Platform-v0
    budget: {steps: 60000}
    agent: &platform
      hidden: [128]
      gamma: 0.9
      replay_size: 10000
      learning_starts: 500
      actor_learning_rate: 1e-4
      clip_norm: 10
      reward_scale: 1
      initial_policy: [[3], [10], [400]]
  Goal, equal steps:
    id: Goal-v0
    budget: {steps: 35000}
    agent: &goal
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
  Platform, no starting policy:  # parameters are initialized at mid-range
    id: Platform-v0
    agent: {<<: *platform, initial_policy: null, explore_parameters: true}
  Goal, no starting policy:
    id: Goal-v0
    agent: {<<: *goal, initial_policy: null, explore_parameters: true}
  Goal, kick-to repaired:
    id: Goal-v0
    kwargs: {repair_kick_to: true}
    agent: *goal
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

claims:
  - id: learns-faster
    text: MP-DQN still learns faster than P-DQN.
    metric: eval_auc
    expect: MP-DQN > P-DQN

profiles:
  paper:
    seeds: 30
    budget: {episodes: 20000}
    envs:
      Platform, equal steps: {budget: {steps: 150000}}
      Goal, equal steps: {budget: {steps: 80000}}
