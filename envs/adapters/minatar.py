"""Adapts the games of MinAtar (Young and Tian 2019; the `minatar` extra)."""

from typing import Any, cast

import gymnasium
import numpy as np

from qablate.envs.adapters.running_statistics import GymnasiumEnv

ENTRY_POINT = "minatar.gym:BaseEnv"

_ACTION_NAMES = ("no-op", "left", "up", "right", "down", "fire")


class MinAtarWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Clears the action that sticky actions repeat, the only state that a seeded reset keeps."""

    independent_episodes = True
    reports_success = False

    def __init__(self, env: GymnasiumEnv) -> None:
        super().__init__(env)
        self._base_env = cast(Any, env.unwrapped)
        self._base_env.independent_episodes = True
        self.action_names = [_ACTION_NAMES[action] for action in self._base_env.action_set]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._base_env.game.last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        """Convert MinAtar's 10 x 10 frame of floats in [0, 1] to a 400 x 400 uint8 one."""
        frame = np.rint(255 * np.asarray(self.env.render())).astype(np.uint8)
        return frame.repeat(40, axis=0).repeat(40, axis=1)
