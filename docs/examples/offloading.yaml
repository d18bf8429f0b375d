name: offloading
question: Does a learned policy offload jobs at a lower cost than sending each to the fastest destination?
envs:
  Edge:
    id: offloading:Offloading-v0
    kwargs: {load: 1.0}
    parameter_indices: [[0], [1], [1]]      # both servers use the transmit power
    wrappers: [{offloading:Deadline: {seconds: 0.6}}]
    metrics: {latency: mean, energy: sum, late: mean}
    eval_variants: {heavy: {load: 2.0}}
seeds: 10
budget: {steps: 20000}
evaluation: {every: 2000, episodes: 5, final_episodes: 40}
keep_checkpoints: true
agent: {kind: pdqn, gamma: 0.8, hidden: [64, 64], epsilon: {start: 1.0, end: 0.05, steps: 5000}}
arms:
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass}
  Fastest: {kind: scripted, policy: offloading:select_fastest}
probes: [leakage]
claims:
  - {id: lower-cost, metric: eval_return, expect: MP-DQN > Fastest}
  - {id: less-energy, metric: energy, expect: MP-DQN < Fastest}
  - {id: lower-cost-when-heavy, metric: eval_return_heavy, expect: MP-DQN > Fastest}
  - {id: multipass-helps, metric: eval_auc, expect: MP-DQN > P-DQN}
