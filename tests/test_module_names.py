"""Module names in strings must exist: a stale one would silently drop code from a fingerprint."""

import ast
import importlib.util
import re
from pathlib import Path

from qablate.envs.registration import TASKS, create_spec

ROOT = Path(__file__).parents[1]
PACKAGES = ("qablate", "agents", "analysis", "envs", "experiments")


def find_module_names():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from re.findall(r"^(qablate(?:\.\w+)+)\.?(?::\w+)?$", node.value)
                yield from re.findall(r"^from (qablate\S*) import", node.value, re.MULTILINE)


def test_every_module_name_in_a_string_exists():
    names = set(find_module_names())
    assert {"qablate.agents.dqn", "qablate.experiments.training.trainer"} <= names
    names |= {create_spec(env_id).kwargs["simulator"].partition(":")[0] for env_id in TASKS}
    assert [name for name in sorted(names) if not importlib.util.find_spec(name)] == []
