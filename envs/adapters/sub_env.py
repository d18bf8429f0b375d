"""One instance of a third-party environment, checkpointed by replaying its actions.

Pickling silently loses the state of Box2D and Atari environments. A sub-environment therefore
records its actions since a restore point (a state that it can recreate), and a checksum of the
resulting observations, masks, rewards and done flags. `restore` replays the actions, and succeeds
only if the checksum matches.
"""

import functools
import math
import struct
import sys
import zlib
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from qablate.envs.adapters.action_masks import (
    IGNORE_MASK_HINT,
    MASK_KEY,
    MaskGetter,
    MaskSource,
    create_mask_getter,
)
from qablate.envs.adapters.global_rng import GeneratorSnapshot, SubEnvGenerators
from qablate.envs.adapters.running_statistics import (
    FrozenStatistics,
    GymnasiumEnv,
    RawRewardRecorder,
    get_statistics,
    insert_reward_recorder,
)
from qablate.envs.adapters.spaces import SpaceConverter, create_action_index_error
from qablate.envs.base import Info
from qablate.errors import InputError
from qablate.rng import create_rng_state, sample_integer
from qablate.task import Floats, Mask, Observations, State

CONSTRUCTOR_SEED_KEY = "constructor_seed"
"""The state key for the seed of the global generators during the instance's construction."""

_pack_outcome = struct.Struct("d??").pack
_HIGH_BYTES = slice(3 if sys.byteorder == "little" else 0, None, 4)  # of float32 values


class SubEnv:
    """Runs an environment that may keep state between episodes, such as a curriculum.

    A single episode cannot reveal such state. Every run and every evaluation therefore gets a new
    instance, and the only restore point is its first reset.

    `reset`, `step` and `restore` replace the global generators: call them inside a
    `CallerGenerators` block.

    Args:
        observation_buffers: Two [O] outputs: the current observation, and that of the last step
            before any autoreset.
        mask_buffers: [2, K], the masks of those observations. Unused if `mask_source` is None.
        ignores_masks: Whether `info` may contain a mask although `mask_source` is None.

    Attributes:
        observation: The current observation, as the environment returned it.
        info: The `info` of `observation`.
        step_info: The `info` of the last step.
    """

    independent_episodes = False
    _checksum: int

    def __init__(
        self,
        make_env: Callable[[], GymnasiumEnv],
        space_converter: SpaceConverter,
        observation_buffers: tuple[Observations, Observations],
        mask_buffers: Mask,
        mask_source: MaskSource | None,
        ignores_masks: bool,
    ) -> None:
        self.env: GymnasiumEnv | None = None  # created lazily, by the first reset
        self.raw_reward = 0.0  # of the last step; set only if `env` has a reward normalizer
        self._make_env = make_env
        self._space_converter = space_converter
        self._action_count = space_converter.task.actions
        self._is_float = space_converter.task.observation_dtype == np.float32
        # These are written as bytes, which is several times faster than through numpy.
        (
            self._observation_buffer,
            self._next_observation_buffer,
            self._mask_buffer,
            self._next_mask_buffer,
        ) = (array.view(np.uint8).data for array in (*observation_buffers, *mask_buffers))
        self._mask_source, self._ignores_masks = mask_source, ignores_masks
        self._get_mask: MaskGetter | None = None
        self.observation: Any = None
        self.info: Info = {}
        self.step_info: Info = {}
        self._reward_recorder: RawRewardRecorder | None = None
        self._evaluation_state: State | None = None  # None in training
        self._constructor_seed = 0

    @functools.cached_property
    def generators(self) -> SubEnvGenerators:
        return SubEnvGenerators()

    def get_evaluation_state(self) -> State:
        if self.independent_episodes:
            return {}
        assert self.env is not None
        return {CONSTRUCTOR_SEED_KEY: np.array(self._constructor_seed), **get_statistics(self.env)}

    def begin_evaluation(self, state: State) -> None:
        self._evaluation_state = state
        self._discard_stateful_instance()

    def reset(self, seed: int) -> None:
        self._rng_state, self.step_info = create_rng_state(seed), {}
        if self._evaluation_state is None:
            self._discard_stateful_instance()
            self._ensure_instance(seed)
        elif self.env is None:
            # An instance that randomizes its task in `__init__` must get the training task.
            statistics = dict(self._evaluation_state)
            env = self._ensure_instance(int(statistics.pop(CONSTRUCTOR_SEED_KEY, 0)))
            self.env = FrozenStatistics(env, statistics) if statistics else env
        if self.independent_episodes or self._evaluation_state is not None:
            self.generators.seed(seed)
        self._begin_episode(is_restore_point=True)
        self.generators.capture()

    def step(self, action_index: int, parameters: Floats) -> tuple[float, bool, bool, bool]:
        """Return (reward, terminated, truncated, success). `parameters` [P] are clipped float64.

        The caller activates `generators` before one or more steps, and captures them afterwards.
        """
        if self.env is None:
            raise ValueError("step() was called before reset()")
        if not 0 <= action_index < self._action_count:
            raise create_action_index_error(action_index, self._action_count)
        get_mask, converter = self._get_mask, self._space_converter
        if get_mask and not self._mask_buffer[action_index]:
            raise ValueError(
                f"the agent selected action_index {action_index}, which the action mask excludes"
            )
        action = converter.action_codec.build(action_index, parameters)
        self._action_log.append(action_index)
        self._parameter_log += parameters.tobytes()
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._reward_recorder:
            self.raw_reward = self._reward_recorder.reward_sum
            self._reward_recorder.reward_sum = 0.0
        if type(reward) is not float:
            reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        if not math.isfinite(reward):
            raise InputError(
                f"the environment's step({action}) returned reward {reward}; "
                "expected a finite number"
            )
        self._next_observation_buffer[:] = data = self._encode_observation(observation)
        info = info or {}
        if not get_mask:
            mask = self._validate_no_mask(info) if MASK_KEY in info else b""
        elif terminated:  # nothing bootstraps from this state, in which the mask may be undefined
            self._next_mask_buffer[:] = mask = converter.mask_converter.all_valid
        else:
            mask = converter.mask_converter.convert(get_mask(observation, info), not truncated)
            self._next_mask_buffer[:] = mask
        outcome_bytes = _pack_outcome(reward, terminated, truncated) + mask
        self._checksum = zlib.crc32(outcome_bytes + data, self._checksum)
        if terminated or truncated:
            # `reset` may overwrite `info`, or flags that are views of the environment's arrays.
            self.step_info = copy_info(info)
            result = reward, bool(terminated), bool(truncated), bool(info.get("is_success", False))
            # In evaluation the caller resets; a second reset would skip an item of a dataset.
            if self._evaluation_state is None:
                self._begin_episode(is_restore_point=self.independent_episodes)
        else:
            result = reward, False, False, False
            self.observation, self.info, self.step_info = observation, info, info
            self._observation_buffer[:] = data
            if get_mask:
                self._mask_buffer[:] = mask
        return result

    def save(self) -> State:
        parameter_shape = (len(self._action_log), self._space_converter.task.parameter_size)
        return {
            **self._restore_point,
            **self._restore_point_generators.to_state(),
            CONSTRUCTOR_SEED_KEY: np.array(self._constructor_seed),
            "action_indices": np.array(self._action_log),
            "parameters": np.frombuffer(bytes(self._parameter_log)).reshape(parameter_shape),
            "checksum": np.array(self._checksum),
        }

    def restore(self, state: State) -> bool:
        self._rng_state, self._evaluation_state = state["rng_state"].copy(), None
        self._discard_stateful_instance()
        self._ensure_instance(int(state[CONSTRUCTOR_SEED_KEY]))
        self.generators.restore(GeneratorSnapshot.from_state(state))
        self._load_restore_point(state)
        actions = zip(state["action_indices"].tolist(), state["parameters"], strict=True)
        for action_index, parameters in actions:
            self.step(action_index, parameters)
        self.generators.capture()
        return self._checksum == int(state["checksum"])

    def close(self) -> None:
        if self.env is not None:
            self.env.close()
            self.env = None

    def _discard_stateful_instance(self) -> None:
        if not self.independent_episodes:
            self.close()

    def _ensure_instance(self, constructor_seed: int) -> GymnasiumEnv:
        if self.env is None:
            # An instance that outlives its run must not depend on that run's seed.
            self._constructor_seed = 0 if self.independent_episodes else constructor_seed
            self.generators.seed(self._constructor_seed)
            self.env = self._make_env()
            self._reward_recorder = insert_reward_recorder(self.env)
            if self._mask_source:
                self._get_mask = create_mask_getter(self.env, self._mask_source)
        return self.env

    def _begin_episode(self, is_restore_point: bool) -> None:
        assert self.env is not None
        if is_restore_point:
            self._set_restore_point({})
        # Below 2**31, because an environment may pass its seed to C code or to numpy.random.seed.
        seed = sample_integer(self._rng_state, 1 << 31)
        self._set_initial_observation(*self.env.reset(seed=seed))
        if self._reward_recorder:  # an outer wrapper may take steps during its reset
            self._reward_recorder.reward_sum = 0.0

    def _set_restore_point(self, extra_state: State) -> None:
        self._restore_point = {"rng_state": self._rng_state.copy(), **extra_state}
        self._restore_point_generators = self.generators.take_snapshot()
        self._action_log, self._parameter_log, self._checksum = array("H"), bytearray(), 0

    def _load_restore_point(self, restore_point: State) -> None:
        self._begin_episode(is_restore_point=True)

    def _set_initial_observation(self, observation: Any, info: Info | None = None) -> None:
        self.observation, self.info = observation, info or {}
        self._observation_buffer[:] = data = self._encode_observation(observation)
        if self._get_mask:
            converter = self._space_converter.mask_converter
            self._mask_buffer[:] = mask = converter.convert(self._get_mask(observation, self.info))
        else:
            mask = self._validate_no_mask(self.info)
        self._checksum = zlib.crc32(mask + data, self._checksum)

    def _validate_no_mask(self, info: Info) -> bytes:
        """Return the empty mask of a task without masks."""
        if info.get(MASK_KEY) is not None and not self._ignores_masks:
            raise InputError(
                f'the environment returned info["{MASK_KEY}"], but its first reset did not; '
                f"expected a mask from every reset too, or an action_masks() method. "
                f"{IGNORE_MASK_HINT}"
            )
        return b""

    def _encode_observation(self, observation: Any) -> bytes:
        data = self._space_converter.encode_observation(observation)
        if self._is_float:
            # NaN and infinity have all exponent bits set, seven of which are in the high byte.
            high_bytes = data[_HIGH_BYTES]
            if 0x7F in high_bytes or 0xFF in high_bytes:
                _validate_finite(np.frombuffer(data, np.float32))
        return data


class EpisodicSubEnv(SubEnv):
    """Runs an environment whose seeded reset clears all state: every reset is a restore point."""

    independent_episodes = True


def copy_info(info: Info) -> Info:
    """Copy `info` and the arrays, lists and dicts in it, which an environment may reuse."""
    return {key: _copy_value(value) for key, value in info.items()}


def _copy_value(value: Any) -> Any:
    if type(value) is dict:
        return copy_info(value)
    if type(value) is list:
        return list(map(_copy_value, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _validate_finite(values: Observations) -> None:
    if not (is_finite := np.isfinite(values)).all():
        index = is_finite.argmin()
        raise InputError(
            f"the environment returned an observation with {values[index]} at flat index {index}; "
            "expected finite float32 values"
        )
