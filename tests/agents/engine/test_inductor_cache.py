import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from qablate.agents.engine import inductor, inductor_cache


@pytest.fixture
def use_new_process(tmp_path, monkeypatch):
    """`use_cache_entry` with a new temporary directory, as in a new process."""
    monkeypatch.setenv("QABLATE_CACHE", str(tmp_path / "cache"))

    def use_new_process(name):
        (tmp_path / name).mkdir()
        temp_directory = SimpleNamespace(name=tmp_path / name)
        monkeypatch.setattr(inductor_cache, "_get_temp_directory", lambda: temp_directory)
        return inductor_cache.use_cache_entry("graph")

    return use_new_process


def test_an_interrupted_compilation_is_not_cached(tmp_path, use_new_process):
    def interrupt_compilation():
        (tmp_path / "first" / "kernel.so").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), use_new_process("first"):
        interrupt_compilation()
    with use_new_process("second"):
        assert not (tmp_path / "second" / "kernel.so").exists()
        (tmp_path / "second" / "kernel.so").write_text("complete")
    with use_new_process("third"):
        assert (tmp_path / "third" / "kernel.so").read_text() == "complete"


def test_a_cache_entry_restores_the_environment(tmp_path, monkeypatch, use_new_process):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "original")
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    with use_new_process("private"):
        assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == str(tmp_path / "private")
        os.environ["TRITON_CACHE_DIR"] = "set by Inductor"
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == "original"
    assert "TRITON_CACHE_DIR" not in os.environ


def test_only_one_module_uses_the_internals_of_inductor():
    paths = Path(inductor.__file__).parents[1].rglob("*.py")
    assert [path.name for path in paths if "torch._inductor" in path.read_text()] == ["inductor.py"]
