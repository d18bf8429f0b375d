name: hybrid-benchmark
question: How do the hybrid-action methods compare on Platform and Goal?

# All arms except H-PPO use the settings of the scripts published with Bester, James and Konidaris (2019).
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
      initial_policy: &platform_policy [[3], [10], [400]]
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
      initial_policy: &goal_policy
        - - {constant: 2.5, observations: {10: 1, 14: 1.25}}
          - {observations: {11: 0.8333333333, 15: 1.6666666667}}
        - [6.01]
        - [-6.01]
seeds: 10
budget: {episodes: 20000}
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
  SP-DQN: {critic: split}
  PA-DDPG: &paddpg
    kind: paddpg
    learning_starts: 128
    tau: 0.01
    output_sd: 0.01
    epsilon: {start: 1, end: 0.01, episodes: 1000}
    explore_parameters: false
    parameter_noise: 1e-4
    noise_memory: 0.85
    scale_observations: true
    per_env:
      Platform:
        hidden: [256, 128]
        batch_size: 32
        gamma: 0.9
        replay_size: 10000
        learning_rate: 1e-3
        actor_learning_rate: 1e-4
        actor_tau: 0.01
        clip_norm: 10
        reward_scale: 1
        initial_policy: *platform_policy
      Goal:
        hidden: [128, 64]
        batch_size: 128
        gamma: 0.95
        replay_size: 20000
        learning_rate: 1e-6
        actor_learning_rate: 1e-7
        actor_tau: 1e-4
        clip_norm: 1
        reward_scale: 0.02
        actor_output_sd: 0.01
        initial_policy: *goal_policy
  PA-DDPG without endings:
    <<: *paddpg
    kind: paddpg_without_endings:PADDPGWithoutEndings
  Q-PAMDP:
    kind: qpamdp
    scale_observations: false
    ridge: 0
    per_env:
      Platform:
        basis: {order: 6, coupling: 4, observations: [0, 1, 2, 3]}
        gamma: 0.999
        discount_ticks: true
        learning_rate: 1
        initial_episodes: 10000
        actor_updates: 180
        relearning_episodes: 1000
        initial_policy: *platform_policy
        baseline_observations: []
        parameter_noise: {absolute: [0.1, 0.1, 0.01]}
        actor_learning_rate: 10
        normalise_gradient: false
      Goal:
        basis:
          order: 6
          coupling: 2
          observations: [0, 1, 2, 5, 6, 9, 10, 11]
          rate_divisor: 3.14159265
        gamma: 0.9
        trace_decay: 0.1
        learning_rate: 0.01
        adaptive_rate: false
        cooling: 1
        initial_episodes: 4000
        actor_updates: 1000
        relearning_episodes: 2000
        initial_policy: *goal_policy
        policy_observations: [[10, 11, 14, 15], [16], [16]]
        baseline_observations: [1]
        parameter_noise: {absolute: [0.1, 0.1, 0.1]}
        actor_learning_rate: 1
  Q-PAMDP, our defaults: {kind: qpamdp}
  H-PPO:  # default settings; on Goal it scores no goals without the other arms' initial policy
    kind: hppo
    per_env:
      Goal: {parameter_noise: 0.1, initial_policy: *goal_policy}

claims:
  - id: beats-pdqn
    text: MP-DQN ends with a higher return than P-DQN.
    metric: eval_return
    expect: MP-DQN > P-DQN
    source: Bester et al. 2019
  - id: beats-spdqn
    text: One shared network with several passes learns faster than a network for each action.
    metric: eval_auc
    expect: MP-DQN > SP-DQN
    source: Bester et al. 2019
  - id: beats-paddpg
    text: MP-DQN ends with a higher return than PA-DDPG.
    metric: eval_return
    expect: MP-DQN > PA-DDPG
    source: Bester et al. 2019
  - id: beats-qpamdp
    text: MP-DQN ends with a higher return than Q-PAMDP.
    metric: eval_return
    expect: MP-DQN > Q-PAMDP
    source: Bester et al. 2019
  - id: beats-hppo
    text: MP-DQN learns from fewer episodes than H-PPO.
    metric: eval_auc
    expect: MP-DQN > H-PPO
  - id: endings-matter
    text: The original PA-DDPG, which never stored an episode's ending, scored lower for it.
    metric: eval_return
    expect: PA-DDPG > PA-DDPG without endings

profiles:
  paper: {seeds: 30}
