"""`module:Id` resolves to what that module registered, whatever was imported before."""

import importlib
import sys

import gymnasium
import pytest

from qablate.envs import resolution
from qablate.envs.resolution import find_spec
from qablate.errors import InputError

SOURCES = {
    "ids_legacy": "import gymnasium\nREGISTRY = {'Platform-v0': None}",
    "ids_owner": (
        "import gymnasium\nclass OwnEnv(gymnasium.Env): pass\n"
        "gymnasium.register('Owned-v0', OwnEnv)\n"
        "gymnasium.register('ShortPole-v0', 'gymnasium.envs.classic_control:CartPoleEnv', "
        "max_episode_steps=7)"
    ),
    "ids_importer": "import ids_owner",
    "ids_deferred": (
        "from gymnasium import register\n"
        "def register_task(name): register(name, 'tests.envs.toy_envs:HybridEnv')\n"
        "def register_envs(): register_task('Deferred-v0')"
    ),
}


@pytest.fixture(autouse=True)
def user_modules(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(resolution, "_import_records", {})
    yield
    for name in SOURCES:
        sys.modules.pop(name, None)
    for env_id in ("Owned-v0", "ShortPole-v0", "Deferred-v0"):
        gymnasium.registry.pop(env_id, None)


@pytest.fixture(params=["script", "ids_owner:Owned-v0", "ids_importer:Owned-v0"])
def earlier_import(request):
    if request.param == "script":
        for name in SOURCES:
            importlib.import_module(name)
    else:
        find_spec(request.param)


@pytest.mark.parametrize("name", ["Platform-v0", "CartPole-v1", "Owned-v0", "ShortPole-v0"])
def test_an_id_registered_elsewhere_is_rejected(earlier_import, name):
    with pytest.raises(InputError, match=f"ids_legacy registers no {name} with Gymnasium"):
        find_spec(f"ids_legacy:{name}")


@pytest.mark.parametrize("module", ["ids_owner", "ids_importer"])
def test_an_id_is_found_after_an_earlier_import(earlier_import, module):
    assert find_spec(f"{module}:Owned-v0").entry_point.__name__ == "OwnEnv"
    assert find_spec(f"{module}:ShortPole-v0").max_episode_steps == 7


def test_the_qablate_prefix_never_resolves_to_a_users_environment(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Goal-v0", find_spec("ids_owner:Owned-v0"))
    assert find_spec("qablate:Goal-v0").kwargs == {"simulator": "qablate.envs.simulators.goal:Goal"}
    assert find_spec("qablate:CartPole-v1") is find_spec("gymnasium:CartPole-v1")
    with pytest.raises(InputError, match="unknown environment id"):
        find_spec("qablate:Owned-v0")


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_id_that_a_function_registers_is_found():
    for _ in range(2):
        assert find_spec("ids_deferred:Deferred-v0").entry_point == "tests.envs.toy_envs:HybridEnv"
    with pytest.raises(InputError, match=r"did you mean Deferred-v0\?"):
        find_spec("ids_deferred:Defered-v0")
