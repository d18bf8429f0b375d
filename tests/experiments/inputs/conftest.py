import pytest

from tests.experiments.inputs.projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.directory)
    return project
