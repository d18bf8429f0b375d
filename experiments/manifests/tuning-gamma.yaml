name: tuning-gamma
question: Does gamma 1 let Q-values blow up, and is 0.95 to 0.995 safe?

# CartPole gives reward 1 per step, so true values are at most 1 / (1 - gamma), and returns 500.
envs: {CartPole: CartPole-v1}
seeds: 10
budget: {steps: 100000}
evaluation: {points: 20, episodes: 5, final_episodes: 50}
agent:
  kind: dqn
  double: true
  dueling: true
  scale_observations: false
factors:
  gamma: [0.9, 0.95, 0.99, 0.995, 1]
probes: [values]

claims:
  - id: blows-up
    text: With gamma 1, Q-values pass the most that an episode can pay. (On CartPole, not Berzerk.)
    metric: mean_q
    expect: gamma=1 > 500
    source: Xingzhe.AI's D3QN tutorial
  - id: safe-at-0.95
    text: With gamma 0.95, no run's mean Q-value is twice the true limit. (On CartPole, not Berzerk.)
    metric: mean_q
    expect: every gamma=0.95 < 40
    source: Xingzhe.AI's D3QN tutorial
  - id: safe-at-0.995
    text: Nor with gamma 0.995. (On CartPole, not Berzerk.)
    metric: mean_q
    expect: every gamma=0.995 < 400
    source: Xingzhe.AI's D3QN tutorial
  - id: scores-suffer
    text: Gamma 1 does worse over training than 0.99. (On CartPole, not Berzerk.)
    metric: eval_auc
    expect: gamma=1 < gamma=0.99
    source: Xingzhe.AI's D3QN tutorial

profiles:
  paper: {seeds: 20, budget: {steps: 300000}}
