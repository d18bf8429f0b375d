"""A run is reused only if the files and environment variables that it read are unchanged."""

import json
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from qablate.experiments.inputs import digests
from qablate.experiments.inputs.digests import Input, compute_digest
from tests.experiments.inputs.projects import READ_REWARD
from tests.experiments.studies import get_result_mtimes, read_column

caller_pool = ThreadPoolExecutor(1)


@pytest.mark.parametrize(
    ("reward", "kwargs", "name"),
    [
        (READ_REWARD, {}, "reward.txt"),
        ("Path('..', 'outside.txt').read_text()", {}, "../outside.txt"),
        ("read_natively(HERE / f'level{3}.txt')", {}, "level3.txt"),
        ("read_natively(os.path.join('levels', '3.txt'))", {}, "levels/3.txt"),
        ("read_natively('reward.txt')", {}, "reward.txt"),
        ("read_natively(env.path)", {"path": "reward.txt"}, "reward.txt"),
        ("read_natively(env.path + '/a.txt')", {"path": "data"}, "data/a.txt"),
    ],
)
def test_editing_a_file_read_in_step_retrains(project, reward, kwargs, name):
    project.write_module(reward)
    project.write_file(name, 1)
    assert project.run(kwargs) == [1]
    project.write_file(name, 1)
    project.assert_reused(kwargs)
    project.write_file(name, 999)
    assert project.run(kwargs) == [999]


def test_stale_results_are_archived_and_restored_on_revert(project, capsys):
    project.write_module(READ_REWARD)
    project.run()
    original = get_result_mtimes(project.output_directory)
    project.write_file("reward.txt", 999)
    project.run()
    assert f"file {{{project.module}}}/reward.txt" in capsys.readouterr().err
    (archive,) = project.output_directory.glob("set-aside/*")
    assert read_column(archive, "runs.csv", "eval_return") == ["1"]
    project.write_file("reward.txt", 1)
    assert project.run() == [1]
    assert get_result_mtimes(project.output_directory) == original


def test_retargeting_a_link_retrains(project):
    project.write_module("(HERE / 'link').read_text()")
    project.write_file("../other.txt", 999)
    Path("link").symlink_to("reward.txt")
    assert project.run() == [1]
    Path("link").unlink()
    Path("link").symlink_to("../other.txt")
    assert project.run() == [999]


@pytest.mark.parametrize(
    "reward",
    [
        "(HERE / 'data' / 'b.csv').exists()",
        "os.path.isfile('data/b.csv')",
        "len(list(HERE.glob('data/*.csv')))",
        "len(os.listdir('data'))",
    ],
)
def test_creating_a_file_that_was_looked_up_retrains(project, reward):
    project.write_module(reward)
    Path("data").mkdir()
    assert project.run() == [0]
    project.assert_reused()
    project.write_file("data/b.csv", "")
    assert project.run() == [1]


def test_a_commit_in_the_write_ahead_log_retrains(project):
    project.write_module("query('select reward from rewards')[0]")
    with closing(sqlite3.connect("data.db", autocommit=True)) as connection:
        connection.executescript("pragma journal_mode=wal; create table rewards as select 1 reward")
        assert project.run() == [1]
        project.assert_reused()
        connection.execute("update rewards set reward = 999")
        assert project.run() == [999]


@pytest.mark.parametrize(
    "expression", ["os.getenv('SECRET', '')", "dict(os.environ).get('SECRET', '')"]
)
def test_changing_a_variable_retrains_and_its_value_is_not_stored(project, monkeypatch, expression):
    project.write_module(f"len({expression})")
    monkeypatch.setenv("UNRELATED", "1")
    assert project.run() == [0]
    monkeypatch.setenv("SECRET", "hunter2")
    assert project.run() == [7]
    monkeypatch.setenv("UNRELATED", "2")
    project.assert_reused()
    assert "hunter2" not in (project.output_directory / "provenance.json").read_text()


def test_a_path_from_a_variable_is_stored_by_the_variable_name(project, monkeypatch):
    project.write_module("Path(os.environ['DATA'], 'a.txt').read_text()")
    project.write_file("../private/a.txt", 5)
    monkeypatch.setenv("DATA", str(project.directory.parent / "private"))
    assert project.run() == [5]
    project.assert_reused()
    (arm,) = json.loads((project.output_directory / "provenance.json").read_text())["arms"]
    assert list(arm["inputs"]) == ["file $DATA/a.txt", "variable DATA"]


def test_files_read_by_an_agent_or_a_probe_are_inputs(project):
    extra_source = """
        from qablate import Measurement, Probe
        from qablate.agents.random_agent import RandomAgent

        class Agent(RandomAgent):
            def __init__(self, stack):
                super().__init__(stack)
                open(f"agent{1}.txt").close()

        class Reader(Probe):
            columns = ("content",)

            def measure(self, snapshot):
                return Measurement({"content": float(Path(f"probe{1}.txt").read_text())})
    """
    project.write_module(1, extra_source)
    project.write_file("agent1.txt", 1)
    project.write_file("probe1.txt", 1)
    study = {"agent": {"kind": f"{project.module}:Agent"}, "probes": [f"{project.module}:Reader"]}
    project.run(**study)
    project.write_file("probe1.txt", 999)
    project.run(**study)
    assert project.read_column("content") == [999]
    before = get_result_mtimes(project.output_directory)
    project.write_file("agent1.txt", 999)
    project.run(**study)
    assert get_result_mtimes(project.output_directory) != before


def test_a_memoized_file_is_an_input_of_later_stacks(project):
    project.write_module("load()", f"load = functools.cache(lambda: Path(f'a{1}').read_text())")
    envs = {name: project.describe_env(noise=name) for name in "AB"}
    project.write_file("a1", 1)
    assert project.run(envs=envs) == [1, 1]
    project.write_file("a1", 999)
    project.unload_module()
    assert project.run(envs=envs) == [999, 999]


def test_a_path_in_kwargs_is_not_an_input_of_an_environment_with_another_path(project):
    project.write_module("Path(env.path).read_text()")
    envs = {name: project.describe_env(path=f"{name}.txt") for name in "AB"}
    for name in envs:
        project.write_file(f"{name}.txt", 1)
    project.run(envs=envs)
    for name, expected in [("A", [999, 1]), ("B", [999, 999])]:
        before = get_result_mtimes(project.output_directory)
        project.write_file(f"{name}.txt", 999)
        assert project.run(envs=envs) == expected
        assert len(get_result_mtimes(project.output_directory).items() & before.items()) == 1


def test_only_threads_that_the_run_started_have_inputs(project):
    project.write_file("unrelated/notes.txt", 1)
    project.write_module(
        "caller_pool.submit(os.listdir, 'unrelated').result() and pool.submit(read).result()",
        """
        from concurrent.futures import ThreadPoolExecutor
        from tests.experiments.inputs.test_inputs import caller_pool
        pool, read = ThreadPoolExecutor(1), (HERE / f'rew{"ard"}.txt').read_text
        """,
    )
    caller_pool.submit(int).result()  # starts its thread
    assert project.run() == [1]
    project.write_file("unrelated/more.txt", 1)
    project.assert_reused()
    project.write_file("reward.txt", 2)
    assert project.run() == [2]


def test_a_module_imported_by_a_computed_name_is_an_input(project):
    project.write_module("importlib.import_module(__name__ + '_rules').REWARD")
    project.write_file(f"{project.module}_rules.py", "REWARD = 1")
    assert project.run() == [1]
    project.write_file(f"{project.module}_rules.py", "REWARD = 999")
    del sys.modules[f"{project.module}_rules"]
    assert project.run() == [999]


@pytest.mark.parametrize(
    "statement",
    [
        "Path('steps.log').write_text(str(env.step_count)); Path('steps.log').read_text()",
        "os.makedirs('logs', exist_ok=True); Path('logs', os.urandom(4).hex()).touch()",
        "append_natively('steps.log')",
        "append_natively(env.path)",
        "import torch; env.step_count == 60 and torch.save([], HERE / 'steps.log')",
        "query('create table if not exists log (n)'); query('insert into log values (1)')",
    ],
)
def test_outputs_are_not_inputs(project, statement):
    project.write_module("log(env)", f"def log(env):\n    {statement}\n    return 1")
    project.write_file("steps.log", "")
    Path("logs").mkdir()
    kwargs = {"path": "named.log", "noise": "logs"}
    assert project.run(kwargs) == [1]
    project.assert_reused(kwargs)


def test_files_that_a_library_reads_on_import_are_not_inputs(project):
    library = f"{project.module}_library"
    project.write_file(f"site-packages/{library}.py", "open('reward' + '.txt').close()")
    project.write_module(1, f"import {library}")
    project.run(import_from=["site-packages"])
    project.write_file("reward.txt", 999)
    project.assert_reused(import_from=["site-packages"])


def test_a_generated_file_is_an_input_once_read(project):
    extra_source = """
        def on_create(env):
            if not Path("download.txt").exists():
                Path("download.txt").write_text("1")
    """
    project.write_module("Path('download.txt').read_text()", extra_source)
    assert project.run() == [1]
    project.assert_reused()
    project.write_file("download.txt", 999)
    assert project.run() == [999]


def test_a_moved_project_without_work_is_reused_until_its_own_file_changes(project, monkeypatch):
    project.write_module(READ_REWARD)
    project.run()
    project.unload_module()
    project.directory = Path(shutil.copytree(project.directory, project.directory.with_name("new")))
    project.output_directory = project.directory / "out"
    monkeypatch.chdir(project.directory)
    shutil.rmtree("out/work")
    assert project.run() == [1]
    assert not list(Path("out").glob("work/runs/*/*/weights.npz"))
    shutil.rmtree("out/work")
    project.write_file("reward.txt", 999)
    assert project.run() == [999]


def test_a_large_file_is_hashed_once_across_processes(tmp_path, monkeypatch):
    hashed_paths, hash_content = [], digests._hash_content
    monkeypatch.setattr(digests, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setattr(digests, "_TIMESTAMP_RESOLUTION_NS", -(10**9))
    monkeypatch.setattr(
        digests, "_hash_content", lambda path: hashed_paths.append(path) or hash_content(path)
    )
    path, results = tmp_path / "data.bin", []
    for content in (b"a" * 2**20, b"b" * 2**21):
        path.write_bytes(content)
        for _ in range(3):
            digests._hash_with_cache.cache_clear()
            results.append(compute_digest(Input("file", str(path))))
    assert len(hashed_paths) == len(set(results)) == 2
