name: overestimation
question: Does DQN overestimate, and does Double DQN put that right?
profile: paper
envs:
  Noisy chain:
    id: NoisyChain-v0
    kwargs: {}
    decoys: 0
    agent: {}
seeds: 0..49
budget: {steps: 20000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent:
  kind: dqn
  hidden: [64, 64]
  gamma: 0.99
  replay_size: 10000
  epsilon: 0.5
  learning_rate: 0.001
  batch_size: 64
  learning_starts: 500
  train_every: 1
  updates_per_step: 1
  target_every: 100
  tau: null
  clip_norm: null
  n_step: 1
  sampling: uniform
  reward_clip: null
  reward_scale: 1.0
  scale_observations: auto
  dueling: false
  huber: false
  prioritized: false
  priority_alpha: 0.6
  priority_beta: {start: 0.4, end: 1.0, steps: 100000, episodes: null}
  bins: null
  policy_evaluation: false
factors:
  double: [false, true]
  env.kwargs.actions: [2, 8, 32]
probes:
  exact: {}
  values: {states: 256, final_states: 4096, replays: 4, final_replays: 20, tail: 0.25}
tensorboard: false
claims:
- {id: dqn-overestimates, text: "With 8 actions, DQN's highest Q-value is above the true one. (On a noisy
    chain, not Atari.)", metric: 'mean(max_bias, step <= 20000)', expect: 'double=false,env.kwargs.actions=8
    > 0', source: van Hasselt et al. 2016}
- {id: more-actions-more-bias, text: 'The bias grows with the number of actions. (On a noisy chain, not
    Atari.)', metric: max_bias, expect: effect(log(env.kwargs.actions)) > 0, source: van Hasselt et 
    al. 2016}
- {id: double-lessens-it, text: 'Double DQN overestimates less over training. (On a noisy chain, not Berzerk.)',
  metric: 'mean(max_bias, step <= 20000)', expect: effect(double) < 0, source: van Hasselt et al. 
    2016}
- {id: double-removes-it, text: 'With 8 actions, Double DQN is left with no bias to speak of. (On a noisy
    chain, not Berzerk.)', metric: 'mean(max_bias, step <= 20000)', expect: 'double=true,env.kwargs.actions=8
    ~ 0', margin: 0.1, source: Xingzhe.AI's D3QN tutorial}
