name: overestimation
question: Does DQN overestimate, and does Double DQN put that right?

# Rewards are noisy and the true values are known, so maximization bias is measured exactly.
envs: {Noisy chain: NoisyChain-v0}
seeds: 20
budget: {steps: 20000}
evaluation: {points: 20, episodes: 20, final_episodes: 200}
agent:
  kind: dqn
  hidden: [64, 64]
  gamma: 0.99
  replay_size: 10000
  epsilon: 0.5
factors:
  double: [false, true]
  env.kwargs.actions: [2, 8, 32]
probes: [exact, values]

claims:
  - id: dqn-overestimates
    text: With 8 actions, DQN's highest Q-value is above the true one. (On a noisy chain, not Atari.)
    metric: mean(max_bias, step <= 20000)
    expect: double=false,env.kwargs.actions=8 > 0
    source: van Hasselt et al. 2016
  - id: more-actions-more-bias
    text: The bias grows with the number of actions. (On a noisy chain, not Atari.)
    metric: max_bias
    expect: effect(log(env.kwargs.actions)) > 0
    source: van Hasselt et al. 2016
  - id: double-lessens-it
    text: Double DQN overestimates less over training. (On a noisy chain, not Berzerk.)
    metric: mean(max_bias, step <= 20000)
    expect: effect(double) < 0
    source: van Hasselt et al. 2016
  - id: double-removes-it
    text: With 8 actions, Double DQN is left with no bias to speak of. (On a noisy chain, not Berzerk.)
    metric: mean(max_bias, step <= 20000)
    expect: double=true,env.kwargs.actions=8 ~ 0
    margin: 0.1
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 50}
