"""Time the DQN of Stable-Baselines3 or of SBX, its JAX port, and print the timings as JSON.

Usage: time_sb3.py WORKLOAD stable_baselines3|sbx
"""

import importlib
import json
import sys
import time
import timeit

import gymnasium
import torch

ROUND_COUNT = 3


def make_cartpole_workload():
    settings = {"batch_size": 64, "buffer_size": 10_000, "policy_kwargs": {"net_arch": [64, 64]}}
    return gymnasium.make("CartPole-v1"), settings, 2000


def make_berzerk_workload():
    env = gymnasium.make(
        "ale_py:ALE/Berzerk-v5",
        obs_type="ram",
        frameskip=(2, 5),
        repeat_action_probability=0.25,
        full_action_space=False,
        max_episode_steps=10_000,
    )
    network = {"net_arch": [512, 256, 256]}
    return env, {"batch_size": 256, "buffer_size": 50_000, "policy_kwargs": network}, 200


torch.set_num_threads(1)
torch.set_flush_denormal(True)
workloads = {"cartpole": make_cartpole_workload, "berzerk": make_berzerk_workload}
env, settings, steps = workloads[sys.argv[1]]()
DQN = importlib.import_module(sys.argv[2]).DQN
model = DQN("MlpPolicy", env, train_freq=1, learning_starts=256, seed=0, device="cpu", **settings)
model.learn(300)
start_time = time.process_time()
durations = timeit.repeat(
    lambda: model.learn(steps, reset_num_timesteps=False),
    timer=time.process_time,
    number=1,
    repeat=ROUND_COUNT,
)
print(json.dumps({"step": min(durations) / steps, "start": start_time}))
