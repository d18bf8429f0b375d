name: leakage-dose
question: Do more irrelevant parameters mean more leakage, and a wider gap in scores?

# A decoy is an action parameter with no effect. Exploration samples all parameters, so decoys vary.
envs:
  Platform:  # other settings follow Bester, James and Konidaris (2019)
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
  Peaks:
    id: Peaks-v0
    budget: {episodes: 2000}
    agent:
      hidden: [64]
      batch_size: 64
      gamma: 0.9
      learning_starts: 256
      actor_learning_rate: 1e-3
      reward_scale: 1
      epsilon: {start: 1, end: 0.1, episodes: 500}
      parameter_noise: 0.1
      noise_memory: 0
seeds: 10
budget: {episodes: 5000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent:
  kind: pdqn
  batch_size: 128
  learning_rate: 1e-3
  tau: 0.1
  actor_tau: 0.001
  epsilon: {start: 1, end: 0.05, episodes: 1000}
  explore_parameters: true
  parameter_noise: 1e-4
  noise_memory: 0.85
  scale_observations: true
factors:
  critic: [joint, multipass]
  env.decoys: [0, 3, 9, 18]
probes: [leakage, exact]

claims:
  - id: dose
    text: The joint critic leaks more as decoys are added. (The multi-pass critic's leak is zero.)
    metric: leakage_size
    expect: interaction(critic, env.decoys) < 0
  - id: response
    text: MP-DQN's lead in speed of learning grows with the number of decoys.
    metric: eval_auc
    expect: interaction(critic, env.decoys) > 0
  - id: overall
    text: Over all doses, MP-DQN learns faster than P-DQN.
    metric: eval_auc
    expect: effect(critic) > 0

profiles:
  paper: {seeds: 30, budget: {episodes: 20000}}
