"""A result directory of each released format still loads. Never regenerate these fixtures."""

from pathlib import Path

import pytest

import qablate
from qablate.experiments.playback import replay_evaluation

FORMAT_1 = Path(__file__).parent / "data" / "format-1"


@pytest.mark.parametrize("arm", ["multipass", "split", "paddpg", "dueling", "hppo", "qpamdp"])
def test_stored_weights_reproduce_their_stored_score(arm):
    stored = qablate.load(FORMAT_1).runs.set_index("arm").loc[arm, "eval_return"]
    assert replay_evaluation(FORMAT_1, arm).mean() == pytest.approx(stored, abs=1e-4)
