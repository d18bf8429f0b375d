# Every simulator, a third-party environment and a SingleAgent, without compilation.
name: environments
import_from: [../../docs/examples]
envs:
  CartPole-v1:
  Acrobot-v1:
  MountainCar-v0:
  Corridor-v0:
  NoisyChain-v0:
  FrozenLake-v1: {agent: {kind: "tabular:Tabular"}}
  Platform-v0: {agent: &hybrid {bins: 2}, decoys: 1}
  Goal-v0: {agent: *hybrid}
  Moving-v0: {agent: *hybrid}
  Sliding-v0: {agent: *hybrid}
  thermostat:Thermostat-v0: {agent: *hybrid}
seeds: 2
budget: {steps: 100}
evaluation: {points: 1, episodes: 1, final_episodes: 2}
agent: {kind: dqn, hidden: [8], batch_size: 8, learning_starts: 80}
