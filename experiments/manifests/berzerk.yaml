name: berzerk
question: >-
  Do Double, Dueling and a higher epsilon help on Berzerk-RAM? The default profile is a short trial
  run, too small for any verdict; `paper` takes over two hours on two Zen 3 cores.

# Settings from Xingzhe.AI's D3QN tutorial. `dueling` splits the last layer into two streams of 128.
envs: {Berzerk: Berzerk-ram-v0}
seeds: 2
budget: {steps: 5000}
evaluation: {points: 3, episodes: 1, final_episodes: 2}
agent:
  kind: dqn
  hidden: [512, 256, 256]
  learning_rate: 1e-4
  gamma: 0.99
  batch_size: 256
  learning_starts: 1024
  target_every: 200
  replay_size: 50000
  epsilon: 0.2
factors:
  double: [false, true]
  dueling: [false, true]
labels:
  D3QN: {double: true, dueling: true}
arms:
  D3QN, epsilon 0.1: {double: true, dueling: true, epsilon: 0.1}
  Random: {kind: random}

claims:
  - &learns
    id: learns
    text: D3QN ends with a higher score than random play.
    metric: eval_return
    expect: D3QN > Random
  - &epsilon
    id: epsilon
    text: Epsilon 0.2 learns faster than 0.1.
    metric: eval_auc
    expect: D3QN > D3QN, epsilon 0.1
    source: Xingzhe.AI's D3QN tutorial
  - id: double-helps
    text: Double DQN learns faster.
    metric: eval_auc
    expect: effect(double) > 0
    source: van Hasselt et al. 2016
  - id: dueling-helps
    text: A dueling network learns faster.
    metric: eval_auc
    expect: effect(dueling) > 0
    source: Wang et al. 2016
  - id: benefits-add-up
    text: D3QN has the benefits of both, in that neither changes the other's by 50 points.
    metric: eval_auc
    expect: interaction(double, dueling) ~ 0
    margin: 50
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper:  # only D3QN, at both epsilons, against a random policy
    question: Does D3QN learn Berzerk-RAM in 160,000 steps, and faster with epsilon 0.2 than 0.1?
    seeds: 6
    budget: {steps: 160000}  # about 480,000 frames
    evaluation: {points: 20, episodes: 10, final_episodes: 50}
    factors: {double: [true], dueling: [true]}
    claims: [*learns, *epsilon]
  full:  # about 450 core-hours
    question: Do Double, Dueling and a higher epsilon help on Berzerk-RAM?
    seeds: 20
    budget: {steps: 6000000}
    evaluation: {points: 40, episodes: 20, final_episodes: 100}
