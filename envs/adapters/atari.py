"""Atari games with RAM observations, on the ale-py emulator (the `atari` extra)."""

import re
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from qablate.envs.adapters.sub_env import EpisodicSubEnv
from qablate.errors import InputError
from qablate.rng import sample_integer
from qablate.task import State

ENTRY_POINT = "ale_py.env:AtariEnv"
RAM_ID_PATTERN = re.compile(r"(\w+)-ram-v0")

# The `<Game>-ram-v0` settings of Gym 0.18.
_LEGACY_KWARGS = {
    "obs_type": "ram",
    "frameskip": (2, 5),  # 2, 3 or 4 frames, sampled at each step
    "repeat_action_probability": 0.25,
    "full_action_space": False,
}
_LEGACY_MAX_STEPS = 10_000


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == ENTRY_POINT


def import_ale() -> Any:
    """Import and return ale-py, which registers its games, and suppress its start-up message."""
    try:
        import ale_py
    except ImportError:
        raise InputError("Atari games require ale-py: pip install 'qablate[atari]'") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return ale_py


def create_ram_specs() -> dict[str, EnvSpec]:
    """Return the spec of every `<Game>-ram-v0` by id. ale-py no longer registers these ids."""
    import_ale()
    return {
        f"{spec.name}-ram-v0": replace(
            spec, kwargs=spec.kwargs | _LEGACY_KWARGS, max_episode_steps=_LEGACY_MAX_STEPS
        )
        for spec in gymnasium.registry.values()
        if spec.namespace == "ALE" and spec.version == 5
    }


class AtariSubEnv(EpisodicSubEnv):
    """Seeds only its first reset, because a seeded reset reloads the ROM (hundreds of steps' time).

    The restore point is the emulator state at the start of an episode. It cannot be later, because
    that state omits the previous action, which sticky actions repeat.
    """

    def reset(self, seed: int) -> None:
        self._pending_seed: int | None = seed
        super().reset(seed)

    def _begin_episode(self, is_restore_point: bool) -> None:
        assert self.env is not None
        self.env.reset(seed=self._pending_seed)
        self._pending_seed = None
        self._begin_from_emulator_state()

    def _load_restore_point(self, restore_point: State) -> None:
        assert self.env is not None
        self._pending_seed = None
        self.env.reset()
        self._atari_env.restore_state(import_ale().ALEState(restore_point["emulator"].tobytes()))
        self._begin_from_emulator_state()

    def _begin_from_emulator_state(self) -> None:
        atari_env = self._atari_env
        emulator_state = atari_env.clone_state(include_rng=True).serialize()
        self._set_restore_point({"emulator": np.frombuffer(emulator_state, np.uint8)})
        # AtariEnv samples its frame skips from `np_random`.
        atari_env.np_random = np.random.default_rng(sample_integer(self._rng_state, 1 << 53))
        self._set_initial_observation(atari_env.ale.getRAM())

    @property
    def _atari_env(self) -> Any:
        assert self.env is not None
        return self.env.unwrapped
