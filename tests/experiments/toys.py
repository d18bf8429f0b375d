"""Deterministic environments, an agent and a probe, whose outputs tests can compute by hand."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces

from qablate import Agent, Measurement, Probe, Settings
from qablate.task import Actions


class Stairs(gymnasium.Env):
    """Episodes of `length` steps. The observation is the step count and the reward is the action.

    An episode succeeds if its last action is 1. Action 2 triggers `fault`, which is "raise", "nan"
    or "overflow".
    """

    reports_success = True
    observation_space = spaces.Box(0, 1e6, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=3, fault=None):
        self.length, self.fault = length, fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action == 2 and self.fault == "raise":
            raise RuntimeError("the stairs gave way")
        self.step_count += 1
        faulty_rewards = {"nan": np.nan, "overflow": 1e308}  # finite, but the return overflows
        reward = faulty_rewards.get(self.fault, 2.0) if action == 2 else float(action)
        info = {"is_success": action == 1}
        return (
            np.full(1, self.step_count, np.float32),
            reward,
            self.step_count == self.length,
            False,
            info,
        )


class Unrepeatable(Stairs):
    """Samples observations from an unseeded RNG, so replaying an episode never reproduces it."""

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), *super().step(action)[1:]


class ScriptedSettings(Settings):
    training_action: int = 0  # the action in training
    greedy: int = 1  # the action in evaluation
    faulty_seed: int | None = None  # this run takes action 2 from `fault_step` on
    fault_step: int = 0
    diverges: bool = False  # that run's weight also becomes NaN
    dies: bool = False  # that run kills its worker instead


class ScriptedAgent(Agent):
    """Takes fixed actions. Its only weight is its step count, and update n has loss n."""

    settings_type = ScriptedSettings

    def __init__(self, stack):
        super().__init__(stack)
        self.steps = np.zeros(self.lanes)

    def is_odd(self):
        has_seed = np.array(self.stack.seeds) == self.settings.faulty_seed
        return has_seed & (self.steps >= self.settings.fault_step)

    def act(self, observations, active):
        if self.settings.dies and self.is_odd().any():
            os.kill(os.getpid(), signal.SIGKILL)
        action_indices = np.where(self.is_odd(), 2, self.settings.training_action)
        return Actions(action_indices, np.zeros((self.lanes, 0)))

    def observe(self, step, active):
        self.steps += active

    def policy(self, episodes):
        actions = Actions.empty(self.lanes * episodes, self.task)
        actions.choices[:] = self.settings.greedy
        return lambda observations, active: actions

    def statistics(self, lane):
        n = self.steps[lane]
        return {"updates": n, "loss": n * (n + 1) / 2, "mean_q": 7 * n}

    def diagnostics(self, lane):
        return {"epsilon": 0.25}

    def weights(self, lane):
        has_diverged = self.settings.diverges and self.is_odd()[lane]
        return {"steps": np.array(np.nan if has_diverged else self.steps[lane])}

    def load_weights(self, lane, weights):
        self.steps[lane] = weights["steps"]

    def save(self, lane):
        return {"steps": np.array(self.steps[lane])}

    restore = load_weights


class SnapshotProbe(Probe):
    """Copies the snapshot's episodes into its columns and its details table."""

    columns = ("recorded_return", "recorded_episodes", "replayed_steps")

    def measure(self, snapshot):
        episodes, first = snapshot.episodes, snapshot.episodes[0]
        values = {
            "recorded_return": np.mean([episode.rewards.sum() for episode in episodes]),
            "recorded_episodes": len(episodes),
            "replayed_steps": len(snapshot.play(1, 2)[0].rewards),
        }
        table = {"seen": first.observations[:, 0], "ended": first.terminated, "note": "=x"}
        return Measurement(values, {"first": table})


gymnasium.register("Stairs-v0", entry_point=Stairs)
gymnasium.register("Unrepeatable-stairs-v0", entry_point=Unrepeatable)
