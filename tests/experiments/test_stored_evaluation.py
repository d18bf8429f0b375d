"""`evaluate` adds columns from stored weights."""

import shutil
import sys

import pytest
from typer.testing import CliRunner

import qablate
from qablate.cli.app import app
from qablate.errors import InputError, RunsFailed
from qablate.experiments.inputs import module_source
from qablate.experiments.stored_evaluation import evaluate
from tests.experiments.storage.test_stored_formats import FORMAT_1
from tests.experiments.studies import (
    SCRIPTED_AGENT,
    get_result_mtimes,
    make_stairs_envs,
    read_column,
    read_rows,
    read_tables,
    run_study,
    write_manifest,
)
from tests.experiments.ticket_env import make_ticket_envs

OPTIONS = {"workers": 0, "analyse": False}
ARMS = {
    "DQN": {"kind": "dqn", "hidden": [8], "batch_size": 4, "learning_starts": 10, "train_every": 5},
    "Script": {"kind": "scripted", "policy": "tests.experiments.ticket_env:sample_with_rng"},
}
WRAPPERS = ["gymnasium.wrappers:NormalizeObservation"]
BASE = {"arms": ARMS, "envs": make_ticket_envs(wrappers=WRAPPERS, metrics={"choice": "sum"})}
EXTENDED = {
    "arms": ARMS,
    "envs": make_ticket_envs(
        wrappers=WRAPPERS,
        metrics={"choice": "sum", "delay": "mean"},
        eval_variants={"heavy": {"scale": 3}},
    ),
    "probes": ["values"],
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("base"), **BASE)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("extended"), **EXTENDED)


@pytest.fixture
def out(base, tmp_path):
    return shutil.copytree(base, tmp_path / "out")


def assert_cells_are_kept(old_directory, new_directory, file):
    old_rows, new_rows = read_rows(old_directory, file), read_rows(new_directory, file)
    assert [{key: row[key] for key in old_rows[0]} for row in new_rows] == old_rows


def test_added_columns_equal_those_of_a_run_that_had_them(base, extended, out, tmp_path):
    arguments = ["--metric", "delay", "--variant", "heavy={scale: 3}", "--probe", "values"]
    result = CliRunner().invoke(
        app, ["evaluate", str(out), *arguments, "--workers=0", "--no-analyse"]
    )
    assert result.exit_code == 0, result.output
    assert (
        "Measured delay, eval_return_heavy, choice_heavy, delay_heavy, q_estimate" in result.output
    )
    assert "Warning" not in result.output
    assert read_tables(out)["runs.csv"] == read_tables(extended)["runs.csv"]
    assert_cells_are_kept(base, out, "curves.csv")
    assert set(read_column(out, "curves.csv", "delay")) == {""}

    mtimes, tables = get_result_mtimes(out), read_tables(out)
    qablate.run(out, **OPTIONS)
    run_study(tmp_path, **EXTENDED)
    evaluate(out, **OPTIONS)
    assert (get_result_mtimes(out), read_tables(out)) == (mtimes, tables)
    assert not (out / "set-aside").exists()
    assert {row.outcome for row in qablate.reproduce(out, workers=0)} == {"identical"}
    assert read_tables(run_study(tmp_path, **BASE)) == read_tables(base)


def test_an_edited_manifest_adds_columns_and_claims(extended, out, tmp_path):
    claims = [{"id": "slower", "metric": "delay_heavy", "expect": "DQN > 5"}]
    evaluate(out, write_manifest(tmp_path, **EXTENDED, claims=claims), **OPTIONS)
    assert read_tables(out)["runs.csv"] == read_tables(extended)["runs.csv"]
    assert [row.estimate for row in qablate.verify(out)] == [7.5]


def test_a_redefined_column_is_measured_again_and_the_old_one_archived(base, out):
    evaluate(out, metrics={"choice": "mean"}, **OPTIONS)
    for row in read_rows(out):
        assert float(row["choice"]) == pytest.approx(float(row["eval_return"]) / 4)
    assert set(read_column(out, "curves.csv", "choice")) == {""}
    (archive,) = out.glob("set-aside/*")
    assert read_tables(archive) == read_tables(base)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"overrides": ["arms.DQN.gamma=0.5"]}, InputError, "agent.gamma is 0.5, but DQN .* 0.99"),
        ({"overrides": {"budget.steps": 80}}, InputError, "budget.steps is 80"),
        ({"overrides": ["seeds=1"]}, InputError, "omits stored runs of DQN"),
        ({"metrics": {"dealy": "mean"}}, InputError, "dealy"),
        ({"metrics": {"delay": "median"}}, InputError, "median"),
        ({"metrics": {"loss": "mean"}}, InputError, "already have a column named loss"),
        ({"variants": {"heavy": {"load": 2}}}, InputError, "eval_variants.heavy.*load"),
        ({"variants": {"closed": {"failing_step": 3}}}, RunsFailed, "office is closed"),
    ],
)
def test_a_failed_evaluation_changes_no_table(base, out, arguments, error, message):
    with pytest.raises(error, match=message):
        evaluate(out, **arguments, **OPTIONS)
    assert read_tables(out) == read_tables(base)
    assert (out / "study.yaml").read_bytes() == (base / "study.yaml").read_bytes()


def test_missing_weights_are_reported(out):
    shutil.rmtree(out / "work")
    with pytest.raises(InputError, match="no weights for DQN on Tickets, seed 0"):
        evaluate(out, probes=["values"], **OPTIONS)


def test_a_diverged_run_keeps_its_row(tmp_path):
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1, "diverges": True}
    out = run_study(tmp_path, envs=make_stairs_envs(), agent=agent)
    evaluate(out, variants={"long": {"length": 5}}, **OPTIONS)
    rows = [(row["status"], row["eval_return_long"], row["success_long"]) for row in read_rows(out)]
    assert rows == [("done", "5", "1"), ("diverged", "", "")]


def write_module(directory, name, source):
    (directory / f"{name}.py").write_text(source)
    for modules in (sys.modules, module_source._imported_sources):  # as in a new process
        modules.pop(name, None)


def test_a_variant_is_measured_again_if_a_module_that_it_names_is_edited(tmp_path):
    write_module(tmp_path, "variant_scales", "HEAVY = 2")
    variants = {"heavy": {"scale": "variant_scales:HEAVY"}}
    envs = make_ticket_envs(metrics={"delay": "last"}, eval_variants=variants)
    out = run_study(tmp_path, envs=envs, seeds=1)
    write_module(tmp_path, "variant_scales", "HEAVY = 5")
    evaluate(out, **OPTIONS)
    assert read_column(out, "runs.csv", "delay_heavy") == ["20"]
    assert read_column(out, "curves.csv", "delay") == ["4"] * 3


def test_runs_of_an_edited_script_are_evaluated_but_not_reused(tmp_path, capsys):
    def write_script(index):
        source = f"def select(_, info): return info['action_mask'].nonzero()[0][{index}]"
        write_module(tmp_path, "evaluated_script", source)

    write_script(0)
    agent = {"kind": "scripted", "policy": "evaluated_script:select"}
    out = run_study(tmp_path, envs=make_ticket_envs(), agent=agent, seeds=1)
    write_script(-1)
    evaluate(out, metrics={"delay": "last"}, **OPTIONS)
    assert "seed 0: 7, stored 2" in capsys.readouterr().err
    assert [(row["eval_return"], row["delay"]) for row in read_rows(out)] == [("2", "4")]
    assert read_column(qablate.run(out, **OPTIONS), "runs.csv", "eval_return") == ["7"]


def test_a_directory_of_format_1_gains_probes_and_keeps_its_values(tmp_path, capsys):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    evaluate(out, probes=["leakage"], **OPTIONS)
    assert "Warning" not in capsys.readouterr().err
    for file in ("runs.csv", "curves.csv"):
        assert_cells_are_kept(FORMAT_1, out, file)
    assert read_column(out, "runs.csv", "leakage", arm="multipass") == ["0"]
    old, new = qablate.load(FORMAT_1).provenance, qablate.load(out).provenance
    assert (new["mode"], new["libraries"]) == (old["mode"], old["libraries"])
    assert new["arms"][0]["source_fingerprint"] == old["arms"][0]["source_fingerprint"]
    assert qablate.load_policy(out, "multipass")


def test_a_probe_of_format_1_cannot_be_redefined(tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    with (out / "study.yaml").open("a") as file:
        file.write("probes: {values: {states: 4}}\n")
    with pytest.raises(InputError, match=r"probes\.values\.states is 2, but .* 4"):
        evaluate(out, probes={"values": {"states": 2}}, **OPTIONS)
