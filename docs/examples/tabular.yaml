name: tabular
envs:
  FrozenLake-v1: {kwargs: {is_slippery: false}}
seeds: 5
budget: {steps: 5000}
agent: {kind: tabular:Tabular, learning_rate: 0.5}
