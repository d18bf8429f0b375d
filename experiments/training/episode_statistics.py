"""Per-step bookkeeping of the training loop: counters, episode returns and evaluation triggers."""

import functools

import numpy as np

from qablate.agents.common.step_counters import (
    EPISODES,
    FIRST_EXTRA_COLUMN,
    STEPS,
    create_step_counters,
    increment_counters,
)
from qablate.calls import Call
from qablate.envs.base import BatchedEnv
from qablate.kernel import kernel
from qablate.task import Floats, Ints, Mask, Step

# The columns of `counters` that follow STEPS and EPISODES.
NEXT_EVALUATION_STEP, NEXT_EVALUATION_EPISODE, LOG_LENGTH = range(
    FIRST_EXTRA_COLUMN, FIRST_EXTRA_COLUMN + 3
)
_NEVER = np.iinfo(np.int64).max
_LOG_CAPACITY = 512
_FIRST_METRIC_COLUMN = 3  # of `episode_log`


class EpisodeStatistics:
    """The arrays that the call from `bind_recorder` updates, for S lanes.

    Attributes:
        counters: [S, 5], indexed by the column constants.
        episode_returns: [S], the return so far of each lane's current episode.
        episode_log: [S, capacity, 3 + M], the last step, return, success and M metrics of
            finished episodes.
    """

    def __init__(self, lane_count: int, metric_count: int) -> None:
        self.counters = create_step_counters(lane_count, extra_column_count=3)
        self.episode_returns = np.zeros(lane_count)
        self.episode_log = np.zeros(
            (lane_count, _LOG_CAPACITY, _FIRST_METRIC_COLUMN + metric_count)
        )

    def bind_recorder(self, env: BatchedEnv, step: Step, active: Mask) -> Call:
        """Return a call that records `step`, and returns whether a lane is due or its log full."""
        return functools.partial(
            _record_step,
            step.rewards if env.raw_rewards is None else env.raw_rewards,
            step.terminated,
            step.truncated,
            step.success,
            np.zeros((len(active), 0)) if env.episode_metrics is None else env.episode_metrics,
            active,
            self.counters,
            self.episode_returns,
            self.episode_log,
        )

    def set_next_evaluation(self, lane: int, unit: str, count: int) -> None:
        """Make `lane` due for evaluation at a total of `count` "steps" or "episodes"."""
        thresholds = (count, _NEVER) if unit == "steps" else (_NEVER, count)
        self.counters[lane, [NEXT_EVALUATION_STEP, NEXT_EVALUATION_EPISODE]] = thresholds

    def get_evaluation_mask(self) -> Mask:
        """Return [S]: whether each lane is due for evaluation."""
        columns = self.counters.T
        has_reached_step = columns[STEPS] >= columns[NEXT_EVALUATION_STEP]
        return has_reached_step | (columns[EPISODES] >= columns[NEXT_EVALUATION_EPISODE])

    def pop_episode_log(self, lane: int) -> Floats:
        """Return [episodes, 3 + M] and empty the log. The view is valid until the next step."""
        length, self.counters[lane, LOG_LENGTH] = self.counters[lane, LOG_LENGTH], 0
        return self.episode_log[lane, :length]


@kernel
def _record_step(
    rewards: Floats,
    terminated: Mask,
    truncated: Mask,
    success: Mask,
    episode_metrics: Floats,
    active: Mask,
    counters: Ints,
    episode_returns: Floats,
    episode_log: Floats,
) -> bool:
    must_stop = False
    for lane in range(len(active)):
        if not active[lane]:
            continue
        episode_ended = terminated[lane] or truncated[lane]
        increment_counters(counters, lane, episode_ended)
        episode_returns[lane] += rewards[lane]
        if episode_ended:
            entry = counters[lane, LOG_LENGTH]
            episode_log[lane, entry, 0] = counters[lane, STEPS]
            episode_log[lane, entry, 1] = episode_returns[lane]
            episode_log[lane, entry, 2] = success[lane]
            for j in range(episode_metrics.shape[1]):
                episode_log[lane, entry, _FIRST_METRIC_COLUMN + j] = episode_metrics[lane, j]
            episode_returns[lane] = 0.0
            counters[lane, LOG_LENGTH] += 1
            must_stop |= entry + 1 == episode_log.shape[1]
            must_stop |= counters[lane, EPISODES] >= counters[lane, NEXT_EVALUATION_EPISODE]
        must_stop |= counters[lane, STEPS] >= counters[lane, NEXT_EVALUATION_STEP]
    return must_stop
