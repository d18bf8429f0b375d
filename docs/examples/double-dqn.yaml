name: double-dqn
question: Does Double DQN reduce overestimation, and does that improve the return?
envs: {Noisy chain: NoisyChain-v0}
seeds: 10
budget: {steps: 10000}
agent: {kind: dqn, hidden: [64, 64], epsilon: 0.5}
arms:
  DQN: {double: false}
  Double DQN: {double: true}
probes: [exact]
claims:
  - id: less-bias
    text: Double DQN overestimates less during training.
    metric: mean(max_bias, step <= 10000)
    expect: Double DQN < DQN
  - id: higher-return
    text: Double DQN obtains a higher final return.
    metric: eval_return
    expect: Double DQN > DQN
