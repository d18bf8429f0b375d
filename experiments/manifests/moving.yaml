name: moving
question: Which hybrid-action method learns to stop on a target?

# Batch sizes, learning rates and updates per step follow DI-engine's settings for this task.
envs: {Moving: Moving-v0}
seeds: 5
budget: {steps: 400000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent: &off_policy
  kind: pdqn
  hidden: [64, 64]
  gamma: 0.99
  batch_size: 320
  train_every: 6
  learning_starts: 3200
  replay_size: 1000000
  learning_rate: 3e-4
  actor_learning_rate: 3e-4
  reward_scale: 1
  epsilon: {start: 1, end: 0.1, steps: 200000}
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
  PA-DDPG: {<<: *off_policy, kind: paddpg}
  H-PPO: {kind: hppo, rollout_steps: 3200, batch_size: 320}
  Random: {kind: random}

claims:
  - id: hppo-beats-pdqn
    text: H-PPO ends with a higher return than P-DQN. (The default budget is a seventh of the published one.)
    metric: eval_return
    expect: H-PPO > P-DQN
    source: Fan et al. 2019
  - id: mpdqn-beats-pdqn
    text: MP-DQN learns faster than P-DQN.
    metric: eval_auc
    expect: MP-DQN > P-DQN

profiles:
  paper: {seeds: 10, budget: {steps: 2800000}}
