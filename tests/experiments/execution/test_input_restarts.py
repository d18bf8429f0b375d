"""A run whose inputs keep changing must fail instead of restarting indefinitely."""

import os
from contextlib import ExitStack

import gymnasium
import pytest

import qablate
from qablate.experiments.training.trainer import Trainer
from tests.experiments.studies import read_rows, run_study
from tests.experiments.toys import Stairs

SHARD_PATHS = []


class ShardedEnv(Stairs):
    def reset(self, **arguments):
        for path in SHARD_PATHS:
            path.read_bytes()
        return super().reset(**arguments)


gymnasium.register("Sharded-v0", entry_point=ShardedEnv)


def test_a_run_fails_if_every_attempt_reads_a_new_input_that_then_changes(tmp_path, monkeypatch):
    paths = [tmp_path / f"shard{index}.txt" for index in range(10)]
    finish_run = Trainer._finish_run

    def edit_shard_and_finish(*arguments):
        # Writing to an open descriptor is not recorded, like a write by another process.
        os.write(files[len(SHARD_PATHS) - 1].fileno(), b"x")
        SHARD_PATHS.append(paths[len(SHARD_PATHS)])
        finish_run(*arguments)

    SHARD_PATHS[:] = paths[:1]
    monkeypatch.setattr(Trainer, "_finish_run", edit_shard_and_finish)
    with ExitStack() as resources:
        files = [resources.enter_context(path.open("wb")) for path in paths]
        with pytest.raises(qablate.RunsFailed, match=r"shard3\.txt.* changed"):  # the 4th attempt
            run_study(tmp_path / "study", envs=[f"{__name__}:Sharded-v0"], seeds=1)
    assert read_rows(tmp_path / "study" / "out") == []
