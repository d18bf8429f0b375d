"""Small tasks with exactly known Q-values and a configurable number of actions."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from qablate.envs.base import Frame
from qablate.envs.simulators.rendering import AGENT_COLOR, SCENERY_COLOR, TARGET_COLOR, Canvas
from qablate.envs.simulators.tabular import TabularMDP, TabularSimulator
from qablate.task import Floats, Task

MAX_ACTIONS = 1000

UP, DOWN, LEFT, RIGHT = range(4)
MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))
CELLS = (
    *((0, y) for y in range(10)),
    *((x, 9) for x in range(1, 51)),
    *((51, y) for y in range(9, 19)),
)

POSITION_COUNT = 24
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Corridor(TabularSimulator):
    """Based on the corridor of Wang et al. (2016): 10 cells up, 50 right and 10 up.

    Reaching the last cell gives reward 1 and terminates. Four actions move and the rest are no-ops,
    so advantages are small relative to state values. `evaluated_policy` is epsilon-greedy.
    """

    actions: int = Field(5, ge=len(MOVES), le=MAX_ACTIONS)
    epsilon: float = Field(0.001, ge=0, le=1)
    start: Literal["anywhere", "corner"] = "anywhere"

    def create_mdp(self) -> TabularMDP:
        state_count = len(CELLS)
        next_states = np.repeat(np.arange(state_count)[:, None], self.actions, axis=1)
        for state, (x, y) in enumerate(CELLS[:-1]):
            for move, (dx, dy) in enumerate(MOVES):
                if (x + dx, y + dy) in CELLS:
                    next_states[state, move] = CELLS.index((x + dx, y + dy))
        rewards = (next_states == state_count - 1).astype(np.float64)
        initial_count = state_count - 1 if self.start == "anywhere" else 1
        one_hot, no_targets = np.eye(state_count, dtype=np.float32), np.zeros((state_count, 0))
        return TabularMDP(initial_count, state_count - 1, one_hot, next_states, rewards, no_targets)

    def task(self) -> Task:
        greedy_actions = self.create_mdp().next_states.argmax(axis=1)
        greedy_policy = np.eye(self.actions)[greedy_actions]
        policy = (1 - self.epsilon) * greedy_policy + self.epsilon / self.actions
        no_ops = (f"no-op {number}" for number in range(1, self.actions - len(MOVES) + 1))
        action_names = ("up", "down", "left", "right", *no_ops)
        return replace(super().task(), evaluated_policy=policy, action_names=action_names)

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-1, -1), (53, 20))
        colors = {len(CELLS) - 1: TARGET_COLOR, int(state[0]): AGENT_COLOR}
        for index, cell in enumerate(CELLS):
            canvas.box(cell, 0.85, 0.85, colors.get(index, SCENERY_COLOR))
        return canvas.frame()


class NoisyChain(TabularSimulator):
    """A chain in which every action leads to the next state, and noise dominates the reward.

    In each state, one action has mean reward `gap` and the others 0. The maximum of noisy estimates
    is biased upward, and bootstrapping accumulates that bias along the chain.
    """

    actions: int = Field(10, ge=2, le=MAX_ACTIONS)
    length: int = Field(8, ge=1, le=200)
    noise: float = Field(1.0, ge=0)
    gap: float = Field(0.1, ge=0)

    def create_mdp(self) -> TabularMDP:
        states = np.arange(self.length + 1)
        next_states = np.repeat(np.minimum(states + 1, self.length)[:, None], self.actions, axis=1)
        rewards = self.gap * np.eye(self.actions)[(states + 1) % self.actions]
        one_hot, no_targets = np.eye(len(states), dtype=np.float32), np.zeros((len(states), 0))
        return TabularMDP(1, self.length, one_hot, next_states, rewards, no_targets, self.noise)

    def draw(self, state: Floats) -> Frame:
        span = self.length + 2
        canvas = Canvas((-1, -span / 8), (span - 1, span / 8))
        canvas.line([(0, 0), (self.length, 0)], SCENERY_COLOR)
        colors = {self.length: TARGET_COLOR, int(state[0]): AGENT_COLOR}
        for index in range(self.length + 1):
            canvas.disc((index, 0), 0.25, colors.get(index, SCENERY_COLOR))
        return canvas.frame()


class Peaks(TabularSimulator):
    """A hybrid task on a ring of 24 positions, which lasts `horizon` steps.

    Action k advances k + 1 positions. Its reward is a cosine in [0, 1] that peaks at its own angle,
    minus the squared difference between its parameter and a target that depends on the position.
    """

    actions: int = Field(3, ge=1, le=MAX_ACTIONS)
    horizon: int = Field(4, ge=1, le=20)
    noise: float = Field(0.0, ge=0)

    def create_mdp(self) -> TabularMDP:
        nonterminal_count = self.horizon * POSITION_COUNT
        time, position = np.divmod(
            np.arange(nonterminal_count + POSITION_COUNT)[:, None], POSITION_COUNT
        )
        angle, action = 2 * np.pi * position / POSITION_COUNT, np.arange(self.actions)
        next_time = np.minimum(time + 1, self.horizon)
        return TabularMDP(
            initial_count=POSITION_COUNT,
            nonterminal_count=nonterminal_count,
            features=np.hstack(
                [np.cos(angle), np.sin(angle), time / self.horizon], dtype=np.float32
            ),
            next_states=next_time * POSITION_COUNT + (position + action + 1) % POSITION_COUNT,
            rewards=(1 + np.cos(angle - 2 * np.pi * action / self.actions)) / 2,
            targets=0.7 * np.sin(angle + GOLDEN_ANGLE * action),
            noise_std=self.noise,
        )

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-1.6, -1.2), (1.6, 1.2))
        time, position = divmod(int(state[0]), POSITION_COUNT)
        for index in range(POSITION_COUNT):
            angle = 2 * math.pi * index / POSITION_COUNT
            color = AGENT_COLOR if index == position else SCENERY_COLOR
            canvas.disc((math.cos(angle), math.sin(angle)), 0.09, color)
        canvas.box((-0.5, -0.04), 1, 0.08, SCENERY_COLOR)
        canvas.box((-0.5, -0.04), time / self.horizon, 0.08, TARGET_COLOR)
        return canvas.frame()
