"""Each import of the modules below creates new dispatchers, as a new process would."""

import importlib
import sys
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import qablate.agents
import qablate.envs
import qablate.experiments
from qablate.cache import create_temp_directory, lock_entry
from qablate.kernel import kernel
from qablate.kernel_dependencies import Dependencies

CALLER = """\
from qablate.kernel import kernel
from cached_package import callee

@kernel
def compute_reward():
    return {expression}
"""
IMPORTS = "import enum, numba, numpy as np\nfrom qablate.kernel import kernel\n"
FUNCTION = "def get_value(x=0):\n    return VALUE\n"
JITCLASS = """\
@numba.experimental.jitclass([])
class Reward:
    def __init__(self):
        pass

    def get_value(self):
        return VALUE
"""
CALL = "callee.get_value()"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("QABLATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def import_caller(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "cached_package").mkdir()

    def unload_modules():
        for name in ("cached_caller", "cached_package", "cached_package.callee"):
            sys.modules.pop(name, None)

    def import_caller(callee_source, value, expression=CALL):
        unload_modules()
        source = IMPORTS + callee_source.replace("VALUE", str(value))
        (tmp_path / "cached_package" / "callee.py").write_text(source)
        (tmp_path / "cached_caller.py").write_text(CALLER.format(expression=expression))
        importlib.invalidate_caches()
        return importlib.import_module("cached_caller").compute_reward

    yield import_caller
    unload_modules()


@pytest.mark.parametrize(
    ("callee_source", "expression"),
    [
        (f"@kernel\n{FUNCTION}", CALL),
        (f"@numba.njit\n{FUNCTION}", CALL),
        ("@kernel\ndef get_value(x=VALUE):\n    return x", CALL),
        ("def bind(x):\n    return kernel(lambda: x)\nget_value = bind(VALUE)", CALL),
        ("REWARD = VALUE", "callee.REWARD"),
        ("TABLE = np.zeros(2000)\nTABLE[1000] = VALUE", "callee.TABLE[1000]"),
        ("class Reward(enum.Enum):\n    GOAL = VALUE", "callee.Reward.GOAL.value"),
    ],
    ids=["kernel", "njit", "default", "closure", "constant", "array", "enum"],
)
def test_edit_in_another_directory_invalidates_the_cache(import_caller, callee_source, expression):
    for value, hit_count in [(1, 0), (999, 0), (1, 1)]:
        function = import_caller(callee_source, value, expression)
        assert function() == value
        assert len(function.stats.cache_hits) == hit_count


@pytest.mark.parametrize(
    ("callee_source", "expression"),
    [
        (f"@numba.extending.register_jitable\n{FUNCTION}", CALL),
        ("REWARD = VALUE", "(lambda module: module.REWARD)(callee)"),
        (JITCLASS, "callee.Reward().get_value()"),
    ],
    ids=["register_jitable", "module as a value", "jitclass"],
)
def test_untraceable_dependency_disables_caching(import_caller, callee_source, expression):
    for value in (1, 999):
        assert import_caller(callee_source, value, expression)() == value


def test_callee_does_not_use_numbas_own_cache(import_caller, monkeypatch):
    source = "import os\nREWARD = int(os.environ['REWARD'])\n"
    source += "@numba.njit(cache=True)\ndef get_value():\n    return REWARD"
    for value in (1, 999):
        monkeypatch.setenv("REWARD", str(value))
        assert import_caller(source, None)() == value


def test_global_assigned_after_its_callee_compiled_is_not_cached_stale(import_caller):
    source = "REWARD = VALUE\n@kernel\ndef get_value():\n    return REWARD"
    function = import_caller(source, 1)
    callee = sys.modules["cached_package.callee"]
    callee.get_value()
    callee.REWARD = 999
    function()
    assert import_caller(source, 999)() == 999


def test_field_order_of_a_namedtuple_argument_is_part_of_the_key():
    def get_reward(constants):
        return constants.reward

    for fields in (["reward", "cost"], ["cost", "reward"]):
        assert kernel(get_reward)(namedtuple("Constants", fields)(reward=1, cost=2)) == 1


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:-100] + bytes(100)],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_entry_is_replaced(import_caller, cache_directory, corrupt):
    assert import_caller("REWARD = VALUE", 7, "callee.REWARD")() == 7
    (entry,) = cache_directory.rglob("*.bin")
    entry.write_bytes(corrupt(entry.read_bytes()))
    for hit_count in (0, 1):
        function = import_caller("REWARD = VALUE", 7, "callee.REWARD")
        assert (function(), len(function.stats.cache_hits)) == (7, hit_count)


def test_unwritable_cache_is_bypassed(import_caller, cache_directory):
    cache_directory.touch()  # unlike a directory's permissions, a file also stops root
    assert import_caller(f"@kernel\n{FUNCTION}", 7)() == 7
    with create_temp_directory() as directory:
        assert not directory.startswith(str(cache_directory))


def test_every_shipped_kernel_is_cacheable():
    packages = [qablate.agents, qablate.envs, qablate.experiments]
    kernels = []
    for package in packages:
        directory = Path(package.__file__).parent
        for path in directory.rglob("*.py"):
            if "@kernel" in path.read_text():
                parts = path.relative_to(directory).with_suffix("").parts
                module = importlib.import_module(".".join([package.__name__, *parts]))
                kernels += [item for item in vars(module).values() if isinstance(item, Dispatcher)]
    assert len(kernels) > 50
    assert [function for function in kernels if not Dependencies(function).is_complete] == []


def test_a_kernel_that_another_worker_was_compiling_is_loaded(import_caller, monkeypatch):
    @contextmanager
    def finish_in_another_worker(namespace, key):
        monkeypatch.setattr(sys.modules["qablate.kernel"], "lock_entry", lock_entry)
        import_caller("REWARD = VALUE", 7, "callee.REWARD")()
        yield

    function = import_caller("REWARD = VALUE", 7, "callee.REWARD")
    monkeypatch.setattr(sys.modules["qablate.kernel"], "lock_entry", finish_in_another_worker)
    assert (function(), len(function.stats.cache_hits)) == (7, 1)
