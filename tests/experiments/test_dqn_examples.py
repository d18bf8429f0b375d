"""The manifests of DQN's parts in docs/examples."""

from tests.experiments.studies import ROOT, read_rows
from tests.experiments.test_examples import EXAMPLES, run_example

SMALL_AGENT = {"hidden": [8], "batch_size": 4, "learning_starts": 20, "learning_rate": 0.1}


def test_each_arm_of_the_rainbow_ablation_trains_differently(tmp_path):
    rows = read_rows(run_example("rainbow", tmp_path, budget={"steps": 40}, agent=SMALL_AGENT))
    assert [row["status"] for row in rows] == ["done"] * 7
    assert len({row["loss"] for row in rows}) == 7
    assert (EXAMPLES / "rainbow.yaml").read_text() in (ROOT / "docs" / "agents.md").read_text()
