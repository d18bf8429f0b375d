"""Measuring a study through `qablate run`, by the CPU time recorded in its provenance.json."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from qablate.manifest.loader import read_manifest

MANIFEST_DIRECTORY = Path(__file__).parents[2] / "experiments" / "manifests"
ROUND_COUNT = 3  # as in the peers' scripts
MINIMAL_EVALUATION = {"points": 1, "episodes": 1, "final_episodes": 1}
CARTPOLE = {
    "envs": ["CartPole-v1"],
    "seeds": 16,
    "budget": {"steps": 20_000},
    "agent": {
        "kind": "dqn",
        "double": True,
        "hidden": [64, 64],
        "batch_size": 64,
        "replay_size": 10_000,
        "learning_starts": 0,
    },
}


class CommandCost(NamedTuple):
    wall_seconds: float
    peak_bytes: int  # of the largest process
    stdout: str


class StudyCost(NamedTuple):
    cpu_seconds: Counter  # by activity
    step_count: int
    learning_step_count: int  # steps after the warm-up
    wall_seconds: float
    peak_bytes: int  # of the largest process

    @property
    def step_microseconds(self):
        """The time per seed-step. It includes the time of the warm-up, but not its steps."""
        return 1e6 * self.cpu_seconds["training"] / self.learning_step_count

    @property
    def overhead_fraction(self):
        """The fraction of CPU time spent on evaluation, probes, logging and checkpoints."""
        overhead = sum(self.cpu_seconds[name] for name in ("evaluation", "probes", "checkpoints"))
        return overhead / (overhead + self.cpu_seconds["training"])


def override_study(study, agent=None, **overrides):
    return study | overrides | {"agent": study["agent"] | (agent or {})}


def load_shipped_arm(name, env, arm, seeds, steps):
    """Return a manifest with one arm of a shipped study, and a budget of `steps`."""
    arms = read_manifest(MANIFEST_DIRECTORY / f"{name}.yaml").arms
    setup = next(candidate for candidate in arms if candidate.name == arm).setups[env]
    envs = {env: setup.env.model_dump()}
    return {"envs": envs, "seeds": seeds, "budget": {"steps": steps}, "agent": setup.agent}


def measure_command(*arguments, core_count=1, **options):
    """Run qablate, pinned to `core_count` cores."""
    arguments = [sys.executable, "-m", "qablate", *map(str, arguments)]
    start_time, peak_bytes, stdout = time.perf_counter(), 0, None
    process = psutil.Popen(arguments, stdout=subprocess.PIPE, text=True, **options)
    pin_to_cores(process, core_count)
    # Poll the RSS, because ru_maxrss would include the size of this process at the fork.
    while stdout is None:
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(
                peak_bytes, *(member.memory_info().rss for member in [process, *process.children()])
            )
        with suppress(subprocess.TimeoutExpired):
            stdout, _ = process.communicate(timeout=0.25)
    assert process.returncode == 0
    return CommandCost(time.perf_counter() - start_time, peak_bytes, stdout)


def pin_to_cores(process, core_count):
    if hasattr(process, "cpu_affinity"):  # unavailable on macOS
        process.cpu_affinity(process.cpu_affinity()[-core_count:])


def write_manifest(study, directory):
    path = Path(directory) / "study.yaml"
    path.write_text(json.dumps({"name": "benchmark", "evaluation": MINIMAL_EVALUATION} | study))
    return path


def measure_study(study, *arguments, core_count=1, **options):
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory) / "out"
        flags = ("--out", output_directory, "--no-analyse", "--workers", core_count, *arguments)
        wall_seconds, peak_bytes, _ = measure_command(
            "run", write_manifest(study, directory), *flags, core_count=core_count, **options
        )
        arms = json.loads((output_directory / "provenance.json").read_text())["arms"]
        agent = read_manifest(output_directory / "study.yaml").document.agent
    cpu_seconds = sum((Counter(arm["cpu_seconds"]) for arm in arms), Counter())
    step_count, run_count = (sum(arm[key] for arm in arms) for key in ("steps", "runs"))
    has_warm_up = "learning_starts" in agent
    warm_up_steps = max(agent["learning_starts"], agent["batch_size"]) - 1 if has_warm_up else 0
    return StudyCost(
        cpu_seconds, step_count, step_count - run_count * warm_up_steps, wall_seconds, peak_bytes
    )


def measure_fastest_round(study):
    """A virtual machine's speed varies with its host's load, which only ever adds time."""
    costs = [measure_study(study) for _ in range(ROUND_COUNT)]
    return min(costs, key=lambda cost: cost.step_microseconds)


def benchmark_study(benchmark, study, *arguments, **options):
    return benchmark.pedantic(measure_study, (study, *arguments), options, rounds=1)
