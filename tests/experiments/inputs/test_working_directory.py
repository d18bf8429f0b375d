"""A call of os.chdir affects only the environment or module that made it."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("workers", [0, 1])
def test_chdir_in_a_constructor_affects_no_other_instance_or_run(project, workers):
    extra_source = """
        def on_create(env):
            if env.path:
                os.chdir(env.path)
    """
    project.write_module("Path('reward.txt').read_text()", extra_source)
    project.write_file("assets/reward.txt", 7)
    project.output_directory = Path("out")
    envs = {"A": project.describe_env(path="assets"), "B": project.describe_env()}
    envs["C"] = project.describe_env(path="assets", noise=1)
    assert project.run(envs=envs, workers=workers, seeds=2) == [7, 7, 1, 1, 7, 7]
    assert Path.cwd() == project.directory


def test_chdir_on_import_applies_to_that_module_only(project):
    project.write_module("Path('reward.txt').read_text()", "os.chdir(HERE / 'assets')")
    project.write_file("assets/reward.txt", 7)
    envs = {name: project.describe_env(noise=name) for name in "AB"}
    assert project.run(envs=envs) == [7, 7]
    assert Path.cwd() == project.directory
