"""Which modules the code fingerprint covers."""

import pkgutil
import sys
import threading
from pathlib import Path

import gymnasium
import pytest

from qablate.experiments import training
from qablate.experiments.inputs import fingerprint, module_source
from qablate.experiments.planning.validation import build_plan
from qablate.experiments.training.trainer import Trainer
from qablate.manifest.loader import read_manifest
from tests.experiments.studies import run_study, write_manifest

MONITORING_TOOL_ID = 3
# Training calls these, but only to monitor it, to store results or to read resolved settings.
BOOKKEEPING_MODULES = (
    "qablate.cache",
    "qablate.envs.registration",
    "qablate.experiments.cgroups",
    "qablate.experiments.inputs.",
    "qablate.experiments.storage.",
    "qablate.experiments.system_info",
    "qablate.experiments.training.control_channel",
    "qablate.experiments.training.cpu_timer",
    "qablate.experiments.training.tensorboard",
    "qablate.files",
    "qablate.manifest.",
    "qablate.result_format",
)


def plan_condition(directory, **changes):
    manifest = read_manifest(write_manifest(directory, **changes))
    (condition,) = build_plan(manifest, "cpu", eager=True).conditions
    return condition


@pytest.fixture
def executed_modules(monkeypatch):
    """The modules whose functions run while a Trainer is constructed or trains."""
    modules, thread_state, monitoring = set(), threading.local(), sys.monitoring

    def record_call(code, offset):
        if not getattr(thread_state, "is_training", False):
            return None
        modules.add(sys._getframe(1).f_globals.get("__name__", ""))
        return monitoring.DISABLE

    def monitor_method(method):
        def call_monitored(*args, **kwargs):
            thread_state.is_training = True
            try:
                return method(*args, **kwargs)
            finally:
                thread_state.is_training = False

        return call_monitored

    for name in ("__init__", "train"):
        monkeypatch.setattr(Trainer, name, monitor_method(getattr(Trainer, name)))
    monitoring.use_tool_id(MONITORING_TOOL_ID, "test")
    monitoring.register_callback(MONITORING_TOOL_ID, monitoring.events.PY_START, record_call)
    monitoring.set_events(MONITORING_TOOL_ID, monitoring.events.PY_START)
    monitoring.restart_events()
    yield modules
    monitoring.free_tool_id(MONITORING_TOOL_ID)


def compute_digest_after_edit(module, roots, monkeypatch):
    """Return the digest that a new process would compute if `module` had one more statement."""
    edited_path, read_bytes = Path(module_source.find_module_file(module)), Path.read_bytes

    def read_edited_bytes(path):
        return read_bytes(path) + (b"\nEDITED = 1\n" if path == edited_path else b"")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", read_edited_bytes)
        patch.setattr(module_source, "_imported_sources", {})
        return fingerprint.fingerprint_code(roots).digest


@pytest.mark.parametrize("env", ["CartPole-v1", "tests.experiments.toys:Stairs-v0"])
def test_editing_any_module_used_in_training_changes_the_fingerprint(
    tmp_path, monkeypatch, executed_modules, env
):
    agent = {"kind": "dqn", "hidden": [8], "batch_size": 4, "learning_starts": 55}
    study = {"envs": [env], "agent": agent, "seeds": 1, "probes": ["values"]}
    run_study(tmp_path, **study)
    assert {"qablate.agents.dqn.agent", "qablate.envs.factory"} <= executed_modules

    # numba kernels and CUDA-only code raise no call event here, so add the whole package.
    package = {m.name for m in pkgutil.iter_modules(training.__path__, f"{training.__name__}.")}
    modules = [
        module
        for module in sorted(executed_modules | package)
        if module.startswith("qablate.") and not module.startswith(BOOKKEEPING_MODULES)
    ]
    code = plan_condition(tmp_path, **study).code
    digests = {m: compute_digest_after_edit(m, code.roots, monkeypatch) for m in modules}
    assert [module for module in modules if digests[module] == code.digest] == []
    assert compute_digest_after_edit("qablate.agents.pdqn", code.roots, monkeypatch) == code.digest


@pytest.mark.parametrize(
    "source", ["from qablate import Probe, run", "import qablate\nqablate.Probe, qablate.run"]
)
def test_a_public_name_is_followed_to_its_module(tmp_path, monkeypatch, source):
    (tmp_path / "public_name_user.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fingerprint, "_RESULT_WRITERS", ())  # they import Probe too
    modules = fingerprint.fingerprint_code(["public_name_user"]).modules
    assert "qablate.experiments.probes.base" in modules
    assert "qablate.experiments.runner" not in modules


def test_fingerprint_covers_the_run_and_nothing_unrelated(tmp_path):
    study = {"envs": ["Platform-v0"], "agent": {"kind": "pdqn"}, "budget": {"steps": 9999}}
    condition = plan_condition(tmp_path, probes=["leakage"], **study)
    modules = {name.removeprefix("qablate.") for name in condition.code.modules}
    assert modules >= {
        "agents.pdqn",
        "agents.replay.buffer",
        "agents.engine.native",
        "envs.simulators.platform",
        "envs.simulators.batched_env",
        "experiments.training.trainer",
        "experiments.probes.leakage",
        "rng",
    }
    unrelated = ("analysis", "cli", "agents.dqn", "agents.hppo", "agents.single_agent")
    unrelated += ("envs.simulators.goal", "envs.simulators.cartpole", "experiments.storage")
    assert not [name for name in modules if name.startswith(unrelated)]


def test_a_library_version_changes_the_fingerprint(monkeypatch):
    before = fingerprint.fingerprint_code(["qablate.agents.random_agent"])
    monkeypatch.setattr(fingerprint, "get_library_versions", lambda: {"numpy": "0"})
    assert fingerprint.fingerprint_code(["qablate.agents.random_agent"]).digest != before.digest


SIMULATOR = """\
from qablate.envs.simulators.base import Simulator, create_task

class Constant(Simulator):
    dynamics = "constant_" + "dynamics"
    state_size = 1
    reward: float = 0.0

    def task(self):
        return create_task([(0.0, 1.0)], [[], []])

    def draw(self, state):
        raise NotImplementedError
"""
REGISTRATION = """\
import gymnasium
from qablate.envs.registration import ENTRY_POINT

gymnasium.register("Constant-v0", ENTRY_POINT, kwargs={{"simulator": "{simulator}"}})
"""


@pytest.mark.parametrize("simulator", ["constant_class:Constant", "constant_class.Constant"])
def test_fingerprint_covers_every_module_of_a_simulator(tmp_path, simulator):
    sources = {
        "constant_registration": REGISTRATION.format(simulator=simulator),
        "constant_class": SIMULATOR,
        "constant_dynamics": "import constant_helpers\n",
        "constant_helpers": "",
    }
    for module, source in sources.items():
        (tmp_path / f"{module}.py").write_text(source)
    study = {"envs": ["constant_registration:Constant-v0"]}
    try:
        condition = plan_condition(tmp_path, **study)
    finally:
        for module in sources:
            sys.modules.pop(module, None)
        gymnasium.registry.pop("Constant-v0", None)
    assert set(condition.code.modules) >= sources.keys()
