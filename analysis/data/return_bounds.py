"""The lowest and highest possible return of the built-in tasks, for figures and tables."""

import math

from qablate.manifest.schema import Environment

UNBOUNDED = (-math.inf, math.inf)

# These hold for any kwargs and time limit.
_FIXED_BOUNDS = {
    "Platform-v0": (0.0, 1.0),
    "Corridor-v0": (0.0, 1.0),
    "Goal-v0": (-math.inf, 50.0),
    "HardGoal-v0": (-math.inf, 50.0),
}
# id: (reward per step, registered time limit). Gymnasium's kwargs can change the reward.
_STEP_REWARDS = {
    "CartPole-v0": (1.0, 200),
    "CartPole-v1": (1.0, 500),
    "Acrobot-v1": (-1.0, 500),
    "MountainCar-v0": (-1.0, 200),
}


def get_return_bounds(env: Environment, variant: str | None = None) -> tuple[float, float]:
    """Return the bounds of an episode's return on `env` or its `variant`; infinite if unknown."""
    if env.wrappers:
        return UNBOUNDED
    if env.id in _STEP_REWARDS and not (env.kwargs or env.eval_variants.get(variant or "")):
        reward, time_limit = _STEP_REWARDS[env.id]
        total = reward * (env.max_steps or time_limit)
        return min(0.0, total), max(0.0, total)
    return _FIXED_BOUNDS.get(env.id, UNBOUNDED)
