name: thermostat
envs:
  Thermostat: {id: thermostat:Thermostat-v0, kwargs: {target: 19}}
seeds: 5
budget: {steps: 5000}
agent: {kind: pdqn}
arms:
  MP-DQN: {critic: multipass}
  Random: {kind: random}
claims:
  - id: learns
    text: MP-DQN outperforms a random policy.
    metric: eval_return
    expect: MP-DQN > Random
