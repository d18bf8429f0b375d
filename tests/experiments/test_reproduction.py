import json
import math

import pandas as pd
import pytest
from typer.testing import CliRunner

import qablate
from qablate.cli.app import app
from tests.experiments.studies import SCRIPTED_AGENT, make_stairs_envs, read_tables, run_study

ARMS = {"low": {"greedy": 1}, "high": {"greedy": 2}}


def reproduce(out, **options):
    return {row.arm: row for row in qablate.reproduce(out, workers=0, **options)}


def edit_csv(out, file, change):
    change(pd.read_csv(out / file)).to_csv(out / file, index=False)


def edit_provenance(out, change):
    provenance = json.loads((out / "provenance.json").read_text())
    change(provenance)
    (out / "provenance.json").write_text(json.dumps(provenance))


def change_stored_processor(out):
    edit_provenance(out, lambda provenance: provenance["arms"][0].update(processor="OtherCPU"))


@pytest.fixture
def result_directory(tmp_path):
    agent, probes = {"kind": SCRIPTED_AGENT}, ["tests.experiments.toys:SnapshotProbe"]
    return run_study(
        tmp_path, envs=make_stairs_envs(), agent=agent, arms=ARMS, probes=probes, seeds="4..6"
    )


def test_first_seed_of_each_arm_is_identical_and_the_directory_is_unmodified(result_directory):
    before = read_tables(result_directory), sorted(result_directory.rglob("*"))
    agreements = reproduce(result_directory)
    assert [row[1:] for row in agreements.values()] == [(arm, "identical", "1 run") for arm in ARMS]
    assert (read_tables(result_directory), sorted(result_directory.rglob("*"))) == before


@pytest.mark.parametrize(
    ("file", "column", "original_value"),
    [("runs.csv", "eval_return", 6), ("curves.csv", "mean_q", 7), ("details/first.csv", "seen", 1)],
)
def test_a_modified_cell_is_reported(result_directory, file, column, original_value):
    def perturb_cell(table):
        table[column] = table[column].astype(float)
        mask = (table["arm"] == "high") & (table["seed"] == 5) & (table[column] == original_value)
        table.loc[mask.idxmax(), column] = original_value + 1e-7
        return table

    edit_csv(result_directory, file, perturb_cell)
    agreements = reproduce(result_directory, seeds="4..5")
    assert agreements["low"].outcome == "identical"
    assert agreements["high"].outcome == "different"
    values = f"{original_value}.0000001 stored, {original_value} retrained"
    assert agreements["high"].reason == f"{file}, seed 5: {column} is {values}"


def test_a_missing_row_is_a_difference(result_directory):
    edit_csv(result_directory, "curves.csv", lambda table: table.drop(index=0))
    assert "row count is 2 stored, 3 retrained" in reproduce(result_directory)["high"].reason


def test_csvs_saved_on_windows_are_still_identical(result_directory):
    for path in result_directory.rglob("*.csv"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert all(row.outcome == "identical" for row in reproduce(result_directory).values())


def test_the_command_exits_with_1_and_reports_changed_code(result_directory):
    arguments = ["reproduce", str(result_directory), "--workers", "0", "--arm", "low"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    edit_csv(
        result_directory, "runs.csv", lambda table: table.assign(episodes=table["episodes"] + 1)
    )
    edit_provenance(
        result_directory, lambda p: [arm.update(source_fingerprint="0") for arm in p["arms"]]
    )
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert "source code of these runs has changed" in result.stdout
    assert "high" not in result.stdout


def test_runs_that_are_not_stored_are_rejected(result_directory):
    with pytest.raises(qablate.InputError, match="no run of low on Stairs with seed 0"):
        reproduce(result_directory, seeds=2)
    with pytest.raises(qablate.InputError, match="did you mean high"):
        reproduce(result_directory, arms=["hihg"])
    (result_directory / "provenance.json").unlink()
    with pytest.raises(qablate.InputError, match=r"has no valid provenance\.json"):
        reproduce(result_directory)


@pytest.mark.parametrize(
    ("shift", "seeds", "outcome"),
    [(1e-3, None, "consistent"), (1000, None, "different"), (1000, 1, "inconclusive")],
)
def test_another_machine_is_compared_statistically(tmp_path, capsys, shift, seeds, outcome):
    out = run_study(tmp_path, seeds=10)
    change_stored_processor(out)
    edit_csv(out, "runs.csv", lambda table: table.assign(eval_auc=table["eval_auc"] + shift))
    agreement = reproduce(out, seeds=seeds)["random"]
    assert agreement.outcome == outcome
    assert "processor was OtherCPU" in capsys.readouterr().out
    if outcome == "different":  # the minimum two-sided permutation p-value, adjusted for two tests
        assert agreement.reason.endswith(f"adjusted p = {2 * 2 / math.comb(15, 5):.2g}")


def test_another_release_is_compared_statistically(tmp_path, capsys):
    out = run_study(tmp_path, seeds=10)
    provenance = json.loads((out / "provenance.json").read_text())
    provenance["launches"][0]["qablate"] = "0.0.1"
    (out / "provenance.json").write_text(json.dumps(provenance))
    edit_csv(out, "runs.csv", lambda table: table.assign(eval_auc=table["eval_auc"] + 1e-3))
    assert reproduce(out)["random"].outcome == "consistent"
    assert "qablate was 0.0.1" in capsys.readouterr().out


def test_stored_runs_that_all_diverged_differ_from_ones_that_do_not(tmp_path):
    out = run_study(tmp_path, seeds=10)
    change_stored_processor(out)
    edit_csv(out, "runs.csv", lambda table: table.assign(status="diverged"))
    assert reproduce(out)["random"].outcome == "different"
