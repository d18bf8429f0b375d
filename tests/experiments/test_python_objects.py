"""Studies given as a dict, with definitions from a script or notebook."""

import functools
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import qablate
from qablate.errors import InputError
from qablate.experiments.inputs.object_digest import ObjectDigest
from qablate.experiments.study_loader import load_study
from tests.experiments.studies import BASE_MANIFEST, get_result_mtimes, read_column
from tests.experiments.toys import Stairs

CELLS = """
import dataclasses, enum, functools, pickle, typing
import gymnasium, numpy as np, pydantic, torch
import qablate

SCALE, WEIGHTS, TABLE, TAGS = 2.0, torch.ones(2), np.arange(4), {"a", "b", "c"}
UNUSED = 1

class Kind(enum.Enum):
    SMALL = 1

class Pair(typing.NamedTuple):
    first: int = 1

@dataclasses.dataclass
class Job:
    size: float = 1.0

@functools.cache
def count_paths(n):
    return 1 if n < 2 else count_paths(n - 1) + count_paths(n - 2)

class Walk(gymnasium.Env):
    '''Three steps.'''
    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        '''Start at 0.'''
        super().reset(seed=seed)
        self.position, self.extras = 0, (Kind.SMALL, Pair(), TAGS, WEIGHTS, count_paths(3))
        return 0, {}

    def step(self, action):
        self.position += 1
        return TABLE[self.position], SCALE * Job().size * action, self.position == 3, False, {}

class ConstantSettings(qablate.Settings):
    action: pydantic.NonNegativeInt = 1

    @pydantic.field_validator("action")
    @classmethod
    def validate_action(cls, action):
        return action

class Constant(qablate.SingleAgent):
    settings_type = ConstantSettings
    def explore(self, observation): return 0
    def greedy(self, observation): return self.settings.action
    def learn(self, transition): pass
    def weights(self): return {"bias": np.zeros(1)}

class Seven(qablate.Probe):
    columns = ("seven",)
    def measure(self, snapshot): return qablate.Measurement({"seven": 7.0})

def alternate(observation, info):
    return observation % 2
"""


def run_cells(source=CELLS):
    """Return the namespace of a new kernel that has run `source`."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def compute_digest(namespace):
    return ObjectDigest([namespace["Walk"], namespace["Constant"]]).hexdigest


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("import qablate", "# a comment\n\nimport qablate", False),
        ("UNUSED = 1", "UNUSED = 2", False),
        ("Three steps", "A walk", False),
        ("Start at 0", "Restart", False),
        ("UNUSED = 1", "", False),
        ("= 2.0,", "= 2.5,", True),
        ("torch.ones", "torch.zeros", True),
        ("arange(4)", "arange(5)", True),
        ('"c"}', '"d"}', True),
        ("SMALL = 1", "SMALL = 2", True),
        ("first: int = 1", "first: int = 2", True),
        ("float = 1.0", "float = 3.0", True),
        ("n < 2", "n < 3", True),
        ("+= 1", "-= 1", True),
        ("NonNegativeInt", "PositiveInt", True),
        ("return action", "return 0", True),
        ("def alternate", "Walk.spec = 1\ndef alternate", True),
    ],
)
def test_the_digest_changes_only_with_behavior(old, new, is_changed):
    first, second = run_cells(), run_cells(CELLS.replace(old, new))
    second["Walk"]().reset(), second["ConstantSettings"]()  # Use must not change the digest.
    assert old in CELLS
    assert (compute_digest(first) != compute_digest(second)) == is_changed


def build_study(cells):
    arms = {"Agent": {}, "Script": {"kind": "scripted", "policy": cells["alternate"]}}
    return BASE_MANIFEST | {
        "envs": [cells["Walk"], "Registered-v0"],
        "seeds": np.arange(1),
        "budget": {"steps": np.int64(6)},
        "agent": {"kind": cells["Constant"]},
        "arms": arms,
        "probes": [cells["Seven"]],
        "keep_checkpoints": True,
    }


def test_notebook_definitions_train_on_workers_and_are_fingerprinted(tmp_path, monkeypatch):
    def run_study(cells, workers=0):
        spec = gymnasium.envs.registration.EnvSpec("Registered-v0", cells["Walk"])
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        qablate.run(build_study(cells), tmp_path, workers=workers, eager=True, analyse=False)
        return read_column(tmp_path, "runs.csv", "eval_return", env="Walk")

    assert run_study(run_cells(), workers=1) == ["6", "2"]
    assert read_column(tmp_path, "runs.csv", "seven", arm="Agent") == ["7", "7"]
    trained = get_result_mtimes(tmp_path)
    cells = run_cells(f"\n{CELLS}")
    run_study(cells)
    assert get_result_mtimes(tmp_path) == trained

    exec("def alternate(observation, info): return 0", cells)
    assert run_study(cells) == ["6", "0"]
    assert len(get_result_mtimes(tmp_path).items() - trained.items()) == 2
    cells["SCALE"] = 3.0
    assert run_study(cells) == ["9", "0"]

    for name in [name for name in sys.modules if name.startswith("pickled_")]:
        del sys.modules[name]
    monkeypatch.setattr(sys, "path", [p for p in sys.path if not any(Path(p).glob("pickled_*"))])
    with pytest.raises(InputError, match=r"imports pickled_\w+:Constant, .*trust=True"):
        qablate.load_policy(tmp_path, "Agent", env="Walk")
    assert qablate.load_policy(tmp_path, "Agent", env="Walk", trust=True)(0) == 1


def test_classes_of_equal_name_do_not_share_a_stack(tmp_path):
    first, second = run_cells(), run_cells(CELLS.replace("self.settings.action", "0"))
    factors = {"kind": [first["Constant"], second["Constant"]]}
    study = BASE_MANIFEST | {"envs": first["Walk"], "seeds": 1, "factors": factors}
    qablate.run(study, tmp_path, workers=0, eager=True, analyse=False)
    assert read_column(tmp_path, "runs.csv", "eval_return", arm="kind=__main__:Constant") == ["6"]
    assert read_column(tmp_path, "runs.csv", "eval_return", arm="kind=__main__:Constant_2") == ["0"]


def test_names_in_main_are_pickled_and_importable_objects_are_named(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Mine", run_cells()["Constant"], raising=False)
    overrides = {"envs.CartPole-v1.wrappers": [gymnasium.wrappers.Autoreset]}
    study = BASE_MANIFEST | {"agent": {"kind": "__main__:Mine"}}
    (arm,) = load_study(study, None, overrides, None).arms
    setup = arm.setups["CartPole-v1"]
    assert (arm.name, setup.env.id) == ("__main__:Mine", "CartPole-v1")
    assert setup.agent["kind"].startswith("pickled_")
    assert setup.env.wrappers == ["gymnasium.wrappers.common:Autoreset"]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, {"study": 3}, "study must be a path, .* got 3"),
        ({}, {"out": 3}, "out must be a path, got 3"),
        ({}, {"workers": "2"}, "workers must be an integer, got '2'"),
        ({}, {"workers": True}, "workers must be an integer, got True"),
        ({}, {"eager": "no"}, "eager must be True or False, got 'no'"),
        ({}, {"device": "gpu"}, "device must be 'cpu' or 'cuda', got 'gpu'"),
        ({}, {"profile": ["a"]}, "profile must be the name of a profile"),
        ({}, {"overrides": [3]}, "must be a KEY=VALUE string, got 3"),
        ({}, {"overrides": "seedz=2"}, "seedz: unknown key; did you mean seeds"),
        ({}, {"seeds": 2.5}, "seeds: must be a count"),
        ({"budgett": 1}, {}, "<study>: budgett: unknown key; did you mean budget"),
        ({"envs": [Stairs()]}, {}, "envs.0: .* is given as a class or function"),
        ({"envs": {"A": {"kwargs": {"f": print}}}}, {}, "kwargs.f: .* functools.partial"),
        ({"agent": {"kind": "__main__:Absent"}}, {}, "agent.kind: .* defines no Absent"),
        ({"envs": [functools.partial(Stairs, threading.Lock())]}, {}, "Stairs or a .*_thread.lock"),
    ],
)
def test_a_wrong_argument_raises_input_error(tmp_path, changes, arguments, message):
    with pytest.raises(InputError, match=message):
        qablate.run(**{"study": BASE_MANIFEST | changes, "out": tmp_path / "out"} | arguments)
    assert not (tmp_path / "out").exists()
