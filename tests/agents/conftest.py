import pytest

from qablate.agents.engine.modes import configure_torch


@pytest.fixture(autouse=True, scope="session")
def _configure_torch_like_a_worker():
    configure_torch()
