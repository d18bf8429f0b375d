"""`Probe`, the interface between probes and the training loop, and its input and output types."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from qablate.agents.base import Agent
from qablate.envs.base import BatchedEnv
from qablate.settings import Settings
from qablate.task import Floats, Ints, Mask, Observations

# The size of the blocks in which episodes are recorded and read. glibc returns a freed allocation
# above 32 MiB to the operating system immediately.
MAX_BLOCK_BYTES = 40 * 10**6


def compute_step_bytes(env: BatchedEnv) -> int:
    """Return the memory of one recorded `Episode` step, including its episode index."""
    mask_bytes = env.task.actions * env.task.has_action_mask
    return env.observations[0].nbytes + 8 * (env.task.parameter_size + 3) + mask_bytes


class Episode(NamedTuple):
    """One greedy evaluation episode of T steps.

    Attributes:
        observations: [T, O] observations before each action.
        choices: [T] action indices.
        parameters: [T, P] action parameters, in the task's units.
        rewards: [T] raw rewards.
        terminated: True if the episode terminated, and False if it was only truncated.
        action_masks: [T, K] valid actions for `observations`. None if the task has no mask.
        infos: The T `info` dicts of the steps. None unless a probe sets `reads_info`.
    """

    observations: Observations
    choices: Ints
    parameters: Floats
    rewards: Floats
    terminated: bool
    action_masks: Mask | None = None
    infos: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Snapshot:
    """A run at an evaluation point. A probe must not modify it.

    Attributes:
        agent: The agent, which holds all the runs of a stack.
        lane: The index of this run in `agent`.
        environment: Provides `task` and, if they are known, the true Q-values as `exact`.
        episodes: The episodes of this evaluation.
        seed: The seed for any randomness in the probe.
        final: Whether this is the final evaluation.
        play: `play(count, steps)` reruns the first `count` episodes with a time limit of `steps`,
            and returns them.
    """

    agent: Agent[Any]
    lane: int
    environment: BatchedEnv
    episodes: list[Episode]
    seed: int
    final: bool
    play: Callable[[int, int], list[Episode]]


@dataclass(frozen=True)
class Measurement:
    """The result of `Probe.measure`.

    Attributes:
        values: A value for each of the probe's `columns`. NaN is written as an empty cell.
        details: `{name: {column: values}}`, this run's rows of `details/<name>.csv`. Only the
            details of the final evaluation are stored.
    """

    values: dict[str, float]
    details: dict[str, dict[str, Any]] = field(default_factory=dict)


class Probe[SettingsType: Settings](ABC):
    """Measures a run at each evaluation point. A subclass defines `columns` and `measure`.

    Args:
        settings: The probe's settings from the manifest, as a `settings_type`.

    Attributes:
        settings_type: The `Settings` subclass that validates the probe's manifest entry.
        columns: The names of the CSV columns that the probe adds.
        reads_info: Whether the episodes must include `infos`, which costs time and memory.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    columns: ClassVar[tuple[str, ...]]
    reads_info: ClassVar[bool] = False

    def __init__(self, settings: SettingsType) -> None:
        self.settings = settings

    def applies(self, agent_type: type[Agent[Any]], environment: BatchedEnv) -> bool:
        """Return whether to measure `agent_type` on `environment`. Other runs get empty cells."""
        return True

    def estimate_peak_bytes(
        self, environment: BatchedEnv, episode_steps: float, gamma: float
    ) -> int:
        """Return the peak memory of one `measure` call, excluding the snapshot's episodes.

        Args:
            environment: The environment of the runs.
            episode_steps: The estimated mean episode length.
            gamma: The agent's discount factor.
        """
        return 0

    @abstractmethod
    def measure(self, snapshot: Snapshot) -> Measurement:
        """Return a value for each of `columns`, without modifying `snapshot`."""
