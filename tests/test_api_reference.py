"""docs/api.md covers the public API, with the signatures that the code has."""

import inspect
import re
from pathlib import Path

import pytest

import qablate
from qablate.agents.dqn import DQN
from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN
from qablate.analysis import aggregates

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
CODE_SPANS = re.findall(r"`([^`\n]+)`", PAGE)
PUBLIC_OBJECTS = {name: getattr(qablate, name) for name in qablate.__all__}
FUNCTIONS = [
    *filter(inspect.isfunction, (getattr(obj, "py_func", obj) for obj in PUBLIC_OBJECTS.values())),
    aggregates.interquartile_mean,
    aggregates.probability_of_improvement,
    aggregates.performance_profile,
    DQN.next_value,
    DQN.loss,
    PDQN.next_value,
    PDQN.ascent,
    PADDPG.next_value,
    PADDPG.ascent,
]


def find_calls(name):
    """Return the parameter names of each `name(...)` on the page."""
    matches = (re.fullmatch(rf"{name}\((.*)\)", span) for span in CODE_SPANS)
    return [re.findall(r"(?:^|, )\*{0,2}(\w+)", match[1]) for match in matches if match]


def list_parameter_names(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def test_every_public_name_is_documented():
    documented_names = {re.split(r"[(.]", span)[0] for span in CODE_SPANS}
    assert PUBLIC_OBJECTS.keys() - documented_names == set()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_function_is_documented_with_its_parameters(function):
    assert list_parameter_names(function) in find_calls(function.__name__)


@pytest.mark.parametrize(
    "name", [name for name, obj in PUBLIC_OBJECTS.items() if inspect.isabstract(obj)]
)
def test_abstract_methods_are_documented_with_their_parameters(name):
    base_class = PUBLIC_OBJECTS[name]
    undocumented = [
        method_name
        for method_name in base_class.__abstractmethods__
        if list_parameter_names(getattr(base_class, method_name)) not in find_calls(method_name)
    ]
    assert undocumented == []
