"""Environments that block, crash or are slow, and an agent that triggers this for one seed."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numba
import numpy as np

from qablate import Measurement, Probe
from qablate.task import Actions
from tests.experiments.toys import ScriptedAgent, Stairs


def block_call(mode):
    if mode == "holding the GIL":
        while True:
            ctypes.PyDLL(None).sleep(600)
    while mode == "ignoring exceptions":
        with suppress(Exception):
            time.sleep(600)
    time.sleep(600)


class Blocking(Stairs):
    """Blocks in `method`: in `step` only on action 2, and in the other methods always."""

    def __init__(self, method="step", mode="sleeping"):
        super().__init__()
        self.method, self.mode = method, mode
        if method == "__init__":
            block_call(mode)

    def reset(self, **kwargs):
        if self.method == "reset":
            block_call(self.mode)
        return super().reset(**kwargs)

    def step(self, action):
        if self.method == "step" and action == 2:
            block_call(self.mode)
        return super().step(action)


class Slow(Stairs):
    """Each step takes 0.1 s. The first one in a process also compiles for 1.5 s."""

    has_compiled = False

    def step(self, action):
        if not Slow.has_compiled:
            Slow.has_compiled = True
            with numba.core.event.install_listener("numba:compile", SlowCompiler()):
                numba.njit(lambda: 0)()
        time.sleep(0.1)
        return super().step(action)


class SlowCompiler(numba.core.event.Listener):
    def on_start(self, event):
        time.sleep(1.5)

    def on_end(self, event):
        pass


class Crashing(Stairs):
    """On action 2 it starts two children, appends their pids to `pid_path`, and kills itself."""

    def __init__(self, pid_path):
        super().__init__()
        self.pid_path = Path(pid_path)

    def step(self, action):
        if action == 2:
            forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            forked.start()
            detached = subprocess.Popen(["sleep", "600"], start_new_session=True)
            with self.pid_path.open("a") as file:
                print(forked.pid, detached.pid, file=file)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class OddInEvaluation(ScriptedAgent):
    """The run with `faulty_seed` takes action 2 in evaluation only."""

    def act(self, observations, active):
        return Actions.empty(self.lanes, self.task)

    def policy(self, episodes):
        actions = Actions.empty(self.lanes * episodes, self.task)
        actions.choices[:] = np.repeat(2 * self.is_odd(), episodes)
        return lambda observations, active: actions


class Preload(Probe):
    """Probes load first, so this imports the module before the environment's timeout applies."""

    columns = ()

    def measure(self, snapshot):
        return Measurement({}, {})


for env_class in (Blocking, Slow, Crashing):
    gymnasium.register(f"{env_class.__name__}-v0", entry_point=env_class)
