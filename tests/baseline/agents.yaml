# Every agent and probe, compiled.
name: agents
import_from: [../../docs/examples]
envs: [Peaks-v0]
seeds: 2
budget: {steps: 400}
evaluation: {points: 2, episodes: 3, final_episodes: 5}
agent: &small {kind: pdqn, hidden: [19], batch_size: 9, learning_starts: 10, replay_size: 200}
arms:
  DQN: {<<: *small, kind: dqn, bins: 2}
  D3QN: {<<: *small, kind: dqn, bins: 2, double: true, dueling: true, prioritized: true, n_step: 2}
  P-DQN: {critic: joint}
  MP-DQN: {critic: multipass, reward_scale: auto}
  SP-DQN: {critic: split}
  PA-DDPG: {<<: *small, kind: paddpg}
  H-PPO: {kind: hppo, hidden: [19], rollout_steps: 64, batch_size: 16, epochs: 2}
  Q-PAMDP: {kind: qpamdp, initial_episodes: 20, relearning_episodes: 20, rollouts: 5, actor_updates: 2}
  Random: {kind: random}
probes: [leakage, values, exact, "action_gap:ActionGap"]
