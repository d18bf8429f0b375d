name: tuning-replay
question: Should replay hold 2^17 to 2^20 transitions?

# The default budget exceeds every replay_size except 2^20; the `paper` budget exceeds all of them.
envs: {CartPole: CartPole-v1}
seeds: 10
budget: {steps: 300000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  train_every: 4
  scale_observations: false
factors:
  replay_size: [2048, 16384, 131072, 1048576]

claims:
  - id: beats-a-small-replay
    text: A replay of 2^17 does better over training than one of 2^11. (On CartPole, not Berzerk.)
    metric: eval_auc
    expect: replay_size=131072 > replay_size=2048
    source: Xingzhe.AI's D3QN tutorial
  - id: beats-a-middling-replay
    text: It also does better than one of 2^14. (On CartPole, not Berzerk.)
    metric: eval_auc
    expect: replay_size=131072 > replay_size=16384
    source: Xingzhe.AI's D3QN tutorial
  - id: flat-within-the-range
    text: Between 2^17 and 2^20 the size hardly matters. (On CartPole, not Berzerk.)
    metric: eval_auc
    expect: replay_size=1048576 ~ replay_size=131072
    margin: 50
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 20, budget: {steps: 1500000}}
