"""A generated user project whose environment reads files and variables."""

import sys
import textwrap
import uuid

import gymnasium

import qablate
from tests.experiments.studies import get_result_mtimes, read_column, write_manifest

ENVIRONMENT = """\
import ctypes, functools, importlib, os, sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium

HERE = Path(__file__).parent
libc = ctypes.CDLL(None)


def read_natively(path):
    buffer, descriptor = ctypes.create_string_buffer(32), libc.open(os.fsencode(path), 0)
    libc.read(descriptor, buffer, 31)
    libc.close(descriptor)
    return buffer.value


def append_natively(path):
    descriptor = libc.open(os.fsencode(path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    libc.write(descriptor, b"x", 1)
    libc.close(descriptor)


def query(statement):
    with closing(sqlite3.connect(HERE / "data.db")) as connection, connection:
        return connection.execute(statement).fetchone()


class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    reports_success = False

    def __init__(self, path=None, noise=0):
        self.path, self.step_count = path, 0
        on_create(self)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, float(get_reward(self)), True, False, {}


def on_create(env):
    pass


gymnasium.register(f"{__name__}-v0", entry_point=Env)
"""
READ_REWARD = "(HERE / 'reward.txt').read_text()"


class Project:
    """A uniquely named module that defines one-step episodes with a given reward expression."""

    def __init__(self, directory):
        self.directory, self.module = directory, f"env_{uuid.uuid4().hex}"
        self.output_directory = directory / "out"
        directory.mkdir()
        self.write_file("reward.txt", 1)

    def write_file(self, name, content):
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(str(content))

    def write_module(self, reward, extra_source=""):
        source = f"{ENVIRONMENT}def get_reward(env):\n    return {reward}\n"
        self.write_file(f"{self.module}.py", source + textwrap.dedent(extra_source))

    def describe_env(self, **kwargs):
        return {"id": f"{self.module}:{self.module}-v0", "kwargs": kwargs}

    def run(self, kwargs=None, workers=0, **changes):
        """Return the final scores."""
        changes = {"envs": {"Env": self.describe_env(**kwargs or {})}, "seeds": 1} | changes
        manifest = write_manifest(self.directory, **changes)
        qablate.run(manifest, self.output_directory, workers=workers, eager=True, analyse=False)
        return self.read_column("eval_return")

    def read_column(self, name, file="runs.csv"):
        return list(map(float, read_column(self.output_directory, file, name)))

    def assert_reused(self, *args, **kwargs):
        before = get_result_mtimes(self.output_directory)
        self.run(*args, **kwargs)
        assert get_result_mtimes(self.output_directory) == before != {}

    def unload_module(self):
        """Simulate a new process for the next launch."""
        del sys.modules[self.module], gymnasium.registry[f"{self.module}-v0"]
