name: dueling-corridor
question: Does a dueling network learn Q-values more accurately, the more so with more actions?

# Policy evaluation against exact values, after Wang et al. (2016). 20% of actions are random, so
# that every state-action pair is visited; the targets use the evaluated policy. `epsilon` and
# `target_every` minimized the error, averaged over both networks, on seeds >= 1000.
envs: {Corridor: Corridor-v0}
seeds: 20
budget: {steps: 20000}
evaluation: {points: 20, episodes: 2, final_episodes: 2}
agent:
  kind: dqn
  policy_evaluation: true
  epsilon: 0.2
  hidden: [50, 50]
  gamma: 0.99
  batch_size: 32
  replay_size: 20000
  target_every: 10
factors:
  dueling: [false, true]
  env.kwargs.actions: [5, 10, 20]
probes: [exact]

claims:
  - id: more-accurate
    text: Dueling has a smaller error over training. (On the corridor, not Berzerk.)
    metric: mean(q_error, step <= 20000)
    expect: effect(dueling) < 0
    source: Wang et al. 2016
  - id: more-so-with-more-actions
    text: Its advantage grows with the number of actions. (On the corridor, not Berzerk.)
    metric: mean(q_error, step <= 20000)
    expect: interaction(dueling, env.kwargs.actions) < 0
    source: Wang et al. 2016

profiles:
  paper: {seeds: 50}
