"""Registers qablate's simulators with Gymnasium, without importing them or numba."""

import gymnasium
from gymnasium.envs.registration import EnvSpec

ENTRY_POINT = "qablate.envs.simulators.gymnasium_env:SimulatorEnv"
VECTOR_ENTRY_POINT = "qablate.envs.simulators.gymnasium_env:SimulatorVectorEnv"

# id: (simulator, time limit). In a task without a time limit, every episode terminates.
TASKS = {
    "Platform-v0": ("platform:Platform", 200),
    "Goal-v0": ("goal:Goal", None),
    "Moving-v0": ("moving:Moving", None),
    "Sliding-v0": ("moving:Sliding", None),
    "HardGoal-v0": ("hard_goal:HardGoal", None),
    "CatchPoint-v0": ("catch_point:CatchPoint", 25),
    "HardMove-v0": ("hard_move:HardMove", 30),
    "Corridor-v0": ("tabular_tasks:Corridor", 100),
    "NoisyChain-v0": ("tabular_tasks:NoisyChain", None),
    "Peaks-v0": ("tabular_tasks:Peaks", None),
}


def create_spec(env_id: str) -> EnvSpec | None:
    """Return the spec of qablate's task `env_id`, whatever the registry holds; None if unknown."""
    if env_id not in TASKS:
        return None
    simulator, max_steps = TASKS[env_id]
    return EnvSpec(
        env_id,
        entry_point=ENTRY_POINT,
        vector_entry_point=VECTOR_ENTRY_POINT,
        max_episode_steps=max_steps,
        kwargs={"simulator": f"qablate.envs.simulators.{simulator}"},
    )


def register_environments() -> None:
    """Register each id in `TASKS`, unless the user has registered an environment of that name."""
    registered_names = {spec.name for spec in gymnasium.registry.values() if spec.namespace is None}
    for env_id in TASKS:
        if env_id.removesuffix("-v0") not in registered_names and (spec := create_spec(env_id)):
            gymnasium.registry[env_id] = spec
