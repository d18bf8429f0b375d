name: moving
question: Which hybrid-action method learns to stop on a target?
profile: paper
envs:
  Moving:
    id: Moving-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..9
budget: {steps: 2800000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent:
  kind: pdqn
  hidden: [64, 64]
  gamma: 0.99
  batch_size: 320
  train_every: 6
  learning_starts: 3200
  replay_size: 1000000
  learning_rate: 0.0003
  actor_learning_rate: 0.0003
  reward_scale: 1
  epsilon: {start: 1.0, end: 0.1, steps: 200000, episodes: null}
  updates_per_step: 1
  target_every: null
  tau: 0.01
  clip_norm: 10.0
  n_step: 1
  sampling: uniform
  reward_clip: null
  scale_observations: auto
  actor_hidden: null
  actor_tau: 0.01
  output_sd: null
  actor_output_sd: 0.0001
  initial_policy: null
  explore_parameters: true
  parameter_noise: 0.1
  noise_memory: 0.0
  shared_layers: 0
  block_false_gradients: false
  weighting: none
  indexed: false
  zero_index_gradients: false
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
  PA-DDPG:
    kind: paddpg
    hidden: [64, 64]
    gamma: 0.99
    batch_size: 320
    train_every: 6
    learning_starts: 3200
    replay_size: 1000000
    learning_rate: 0.0003
    actor_learning_rate: 0.0003
    reward_scale: 1
    epsilon: {start: 1.0, end: 0.1, steps: 200000, episodes: null}
    updates_per_step: 1
    target_every: null
    tau: 0.01
    clip_norm: 10.0
    n_step: 1
    sampling: uniform
    reward_clip: null
    scale_observations: auto
    actor_hidden: null
    actor_tau: 0.01
    output_sd: null
    actor_output_sd: 0.0001
    initial_policy: null
    explore_parameters: true
    parameter_noise: 0.1
    noise_memory: 0.0
  H-PPO:
    kind: hppo
    rollout_steps: 3200
    batch_size: 320
    hidden: [64, 64]
    learning_rate: 0.0003
    gamma: 0.99
    trace_decay: 0.95
    epochs: 10
    clip_ratio: 0.2
    clip_norm: 0.5
    entropy_bonus: 0.01
    parameter_noise: 0.5
    initial_policy: null
    reward_scale: auto
    scale_observations: auto
  Random: {kind: random}
tensorboard: false
claims:
- {id: hppo-beats-pdqn, text: H-PPO ends with a higher return than P-DQN. (The default budget is a 
    seventh of the published one.), metric: eval_return, expect: H-PPO > P-DQN, source: Fan et al. 
    2019}
- {id: mpdqn-beats-pdqn, text: MP-DQN learns faster than P-DQN., metric: eval_auc, expect: MP-DQN > 
    P-DQN}
