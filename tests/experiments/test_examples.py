"""The worked examples in docs/examples."""

import itertools
import re
import shlex

import pytest
from PIL import Image
from typer.testing import CliRunner

import qablate
from qablate.cli.app import app
from tests.experiments.studies import ROOT, read_rows

EXAMPLES = ROOT / "docs" / "examples"


def run_example(name, out, **overrides):
    evaluation = {"points": 1, "episodes": 2, "final_episodes": 5}
    overrides |= {"evaluation": evaluation}
    options = {"seeds": 1, "workers": 0, "eager": True, "analyse": False}
    return qablate.run(EXAMPLES / f"{name}.yaml", out, overrides=overrides, **options)


def test_thermostat_example_trains_and_reports_success(tmp_path):
    agent = {"learning_starts": 90, "batch_size": 8}
    out = run_example("thermostat", tmp_path, budget={"steps": 100}, agent=agent)
    assert [(row["episodes"], row["success"] != "") for row in read_rows(out)] == [("10", True)] * 2


def test_mellowmax_example_changes_the_target_and_fills_its_probe_column(tmp_path):
    dqn_row, mellowmax_row = read_rows(run_example("mellowmax", tmp_path, budget={"steps": 600}))
    # Mellowmax is a lower bound on the maximum.
    assert float(mellowmax_row["mean_q"]) < float(dqn_row["mean_q"])
    assert float(dqn_row["action_gap"]) > 0


def test_tabular_example_solves_its_task(tmp_path):
    out = run_example("tabular", tmp_path, budget={"steps": 2000})
    assert read_rows(out)[0]["eval_return"] == "1"


def test_tutorial_writes_the_files_that_its_paper_includes(tmp_path):
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    overrides = {"budget.steps": 520, "claims.0.metric": "mean(max_bias, step <= 520)"}
    out = run_example("double-dqn", tmp_path / "results", **overrides)

    qablate.report(out)
    qablate.plot(out, "max_bias", width="single", out=tmp_path / "paper" / "figures")

    assert [verdict.claim for verdict in qablate.verify(out)] == ["less-bias", "higher-return"]
    assert (out / re.search(r"cp results/local/double-dqn/(\S+)", tutorial)[1]).is_file()
    figure_path = tmp_path / "paper" / re.search(r"includegraphics.*\{(.*)\}", tutorial)[1]
    assert figure_path.is_file()
    with Image.open(figure_path.with_suffix(".png")) as image:
        assert image.width == 650  # 3.25 inches at 200 dpi


def test_the_commands_of_the_offloading_page_run_at_a_small_budget(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "own-task.md").read_text()
    train, evaluate, extend = re.findall(r"^qablate (.*)", page, re.MULTILINE)
    small_run = (
        "--eager --seeds 1 --set budget.steps=20 "
        "--set 'agent={learning_starts: 18, batch_size: 4}' "
        "--set 'evaluation={every: 20, episodes: 1, final_episodes: 1}'"
    )
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "results" / "local" / "offloading"

    def invoke(command):
        arguments = shlex.split(command.replace("docs/examples", shlex.quote(str(EXAMPLES))))
        result = CliRunner().invoke(app, [*arguments, "--workers=0", "--no-analyse"])
        assert result.exit_code == 0, result.exception
        return result.output

    invoke(f"{train} {small_run}")
    invoke(evaluate)
    fastest, multipass, joint = rows = read_rows(out)
    for row, suffix in itertools.product(rows, ["", "_heavy", "_light"]):
        latency, energy, late = (
            float(row[name + suffix]) for name in ("latency", "energy", "late")
        )
        cost = 50 * (latency + late) + energy  # An episode has 50 jobs.
        assert float(row[f"eval_return{suffix}"]) == pytest.approx(-cost)
    assert float(fastest["latency_light"]) < float(fastest["latency_heavy"])
    assert float(multipass["leakage"]) == 0 < float(joint["leakage"])
    assert len(qablate.verify(out)) == 4
    output = invoke(f"{extend} {small_run.replace('steps=20', 'steps=22')}")
    assert "Continuing 2 runs from kept checkpoints: 4 of 44 steps remain." in output


@pytest.mark.parametrize("page_name", ["extending.md", "own-task.md", "tutorial.md"])
def test_docs_quote_the_examples_verbatim(page_name):
    sources = [path.read_text() for path in EXAMPLES.glob("*.*")]
    page = (ROOT / "docs" / page_name).read_text()
    code_blocks = re.findall(r"```(?:python|yaml)\n(.*?)```", page, re.DOTALL)
    assert code_blocks
    assert [block for block in code_blocks if not any(block in source for source in sources)] == []
