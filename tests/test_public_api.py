"""The names that `qablate` exports."""

import ast
import importlib
from pathlib import Path

import pytest

import qablate

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = {"qablate.agents.base", "qablate.kernel", "qablate.settings", "qablate.task"}
NAMES_SINCE_0_1 = {
    *("run", "tune", "reproduce", "load", "load_policy", "plot", "report", "verify"),
    *("Agent", "SingleAgent", "Stack", "Task", "Transition", "Settings"),
    *("Probe", "Measurement", "Snapshot", "InputError", "SettingError", "RunsFailed"),
}


def test_every_exported_name_resolves():
    assert NAMES_SINCE_0_1.issubset(qablate.__all__)
    assert [name for name in qablate.__all__ if not hasattr(qablate, name)] == []


@pytest.mark.parametrize(
    "template", ["agents/random_agent.py", "agents/paddpg.py", "envs/simulators/mountain_car.py"]
)
def test_documented_template_imports_only_public_names(template):
    imports = [
        (node.module, alias.name)
        for node in ast.walk(ast.parse((ROOT / template).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("qablate.")
        for alias in node.names
        if node.module not in PUBLIC_MODULES
    ]
    assert imports
    for module, name in imports:
        assert getattr(qablate, name) is getattr(importlib.import_module(module), name)
