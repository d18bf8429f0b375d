"""Time rejax's Double DQN on the cartpole workload, and print the timings as JSON."""

import json
import sys
import time
import timeit

import jax
from rejax import DQN

STEPS = 1000
ROUND_COUNT = 3


def measure_training(seed_count):
    algorithm = DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},  # its layers are 64 x 64
        ddqn=True,
        batch_size=64,
        buffer_size=10_000,
        fill_buffer=0,
        target_update_freq=100,
        polyak=0.0,
        learning_rate=1e-3,
        total_timesteps=STEPS,
        eval_freq=STEPS,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda algorithm, state, key: ())
    keys = jax.random.split(jax.random.PRNGKey(0), seed_count)
    # vmap evaluates both branches of each conditional, so skip it for one seed.
    function, keys = (
        (jax.vmap(algorithm.train), keys) if seed_count > 1 else (algorithm.train, keys[0])
    )
    start_time = time.process_time()
    train = jax.jit(function).lower(keys).compile()
    compile_seconds = time.process_time() - start_time
    update_counts = []

    def run_round():
        state, _ = jax.block_until_ready(train(keys))
        update_counts.append(int(state.q_ts.step.sum()))

    seconds = min(timeit.repeat(run_round, timer=time.process_time, number=1, repeat=ROUND_COUNT))
    return {"step": seconds / update_counts[0], "start": compile_seconds}


print(json.dumps({count: measure_training(int(count)) for count in sys.argv[1:]}))
