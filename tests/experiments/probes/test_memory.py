"""The memory usage of probes on image observations, and its estimate."""

import tracemalloc

import gymnasium
import numpy as np

from qablate.experiments.planning.validation import build_plan
from qablate.experiments.probes.base import Episode
from qablate.experiments.probes.sampling import gather_states
from qablate.manifest.loader import read_manifest
from tests.experiments.studies import write_manifest

IMAGE_BYTES = 84 * 84 * 4


class ImageEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observation_space.low, {}

    def step(self, action):
        self.step_count += 1
        return self.observation_space.low, 0.0, self.step_count == 50, False, {}


gymnasium.register("Images-v0", ImageEnv, max_episode_steps=10_000)


def test_estimate_includes_recorded_episodes_only_where_a_probe_applies(tmp_path):
    def build_conditions(probes):
        study = {
            "envs": [f"{__name__}:Images-v0"],
            "agent": {"kind": "dqn", "learning_starts": 100},
            "budget": {"steps": 1000},
            "evaluation": {"final_episodes": 100},
        }
        manifest = read_manifest(write_manifest(tmp_path, probes=probes, **study))
        return build_plan(manifest, "cpu", True).conditions

    (baseline,), (inapplicable,), (probed,) = map(build_conditions, [[], ["leakage"], ["values"]])
    assert (inapplicable.lane_bytes, inapplicable.probe_bytes) == (baseline.lane_bytes, 0)
    assert 1 <= (probed.lane_bytes - baseline.lane_bytes) / (100 * 50 * IMAGE_BYTES) < 1.01
    assert 0 < probed.probe_bytes < 4096 * 4 * IMAGE_BYTES  # less than all final states as float32


def test_selecting_states_does_not_copy_whole_episodes():
    frames = np.repeat(np.arange(200, dtype=np.uint8)[:, None], IMAGE_BYTES, axis=1)
    episodes = [Episode(part, None, None, None, True) for part in np.split(frames, [1, 120])]
    steps = np.array([199, 0, 120, 1, 119])
    tracemalloc.start()
    try:
        states = gather_states(episodes, steps)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert states[:, -1].tolist() == steps.tolist()
    assert peak_bytes < frames.nbytes / 2
