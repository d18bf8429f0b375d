name: tuning-epsilon
question: Do tasks with more actions want a larger epsilon?

# One action per state gives a higher reward, and finding it requires exploration.
envs:
  Noisy chain: {id: NoisyChain-v0, kwargs: {gap: 1, noise: 0.5}}
seeds: 20
budget: {steps: 6000}
evaluation: {points: 20, episodes: 20, final_episodes: 100}
agent:
  kind: dqn
  double: true
  dueling: true
  learning_starts: 64
factors:
  epsilon: [0.05, 0.1, 0.2, 0.4]
  env.kwargs.actions: [2, 8, 32]

claims:
  - id: more-actions-more-epsilon
    text: A larger epsilon helps more when there are more actions. (On a noisy chain, not Berzerk.)
    metric: eval_auc
    expect: interaction(log(epsilon), log(env.kwargs.actions)) > 0
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 50}
