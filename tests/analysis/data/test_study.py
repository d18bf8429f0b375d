import re

import pytest

from qablate.analysis.data.study import find_result_directories, load
from qablate.analysis.reporting.report import report
from qablate.errors import InputError
from tests.analysis.studies import write_manifest, write_trained_study

CLEAN_CSV = """\
env,arm,seed,status,steps,eval_return
E,NA,0,done,1000,1.25
E,NA,1,done,1000,-2.5
E,true,0,diverged,400,
E,true,1,done,1000,1234.5
"""


def map_lines(transform):
    return "".join(f"{transform(line)}\n" for line in CLEAN_CSV.splitlines())


def load_runs_text(directory, text):
    write_manifest(directory, arms={"NA": {}, "true": {}}, seeds=2)
    (directory / "runs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(directory)


SPREADSHEET_VARIANTS = {
    "clean": CLEAN_CSV,
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN_CSV),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "reordered": map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "upper case": CLEAN_CSV.upper(),
    "spaced": CLEAN_CSV.replace(",", ", ").replace("eval_return", "Eval Return"),
    "blank rows": CLEAN_CSV.replace("\n", "\n\n,,,,,\n"),
    "title": "My results, final; really,,,\n\n" + CLEAN_CSV,
    "empty columns": map_lines(lambda line: f",{line},,"),
    "remarks": map_lines(lambda line: f'{line},"fine, thanks."'),
    "no final newline": CLEAN_CSV.rstrip(),
}


@pytest.mark.parametrize("text", SPREADSHEET_VARIANTS.values(), ids=SPREADSHEET_VARIANTS)
def test_a_file_saved_by_a_spreadsheet_loads_identically(tmp_path, text):
    runs = load_runs_text(tmp_path, text).runs.fillna(0)
    assert runs[["arm", "seed", "diverged", "eval_return"]].to_numpy().tolist() == [
        ["NA", 0, 0, 1.25],
        ["NA", 1, 0, -2.5],
        ["true", 0, 1, 0],
        ["true", 1, 0, 1234.5],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV + "E,NA,1,done,1000,7\n", "line 6: duplicates the run on line 3"),
        (CLEAN_CSV[:-10], "line 5: the row is truncated"),
        (
            CLEAN_CSV.replace("400,", "400,3.25")[:-5],
            "line 5: '12' in column eval_return appears to be truncated",
        ),
        (CLEAN_CSV + 'E,"NA', "line 6: the row is truncated or incorrectly quoted"),
        (
            "Title\n\n" + CLEAN_CSV.replace("-2.5", "#N/A"),
            "line 5: '#N/A' in column eval_return is not",
        ),
        (CLEAN_CSV.replace("1.25", "1,25"), "line 2: the row has an extra delimiter"),
        (CLEAN_CSV.replace("1234.5", '"1,234.5"'), "line 5: '1,234.5' .* not a number"),
        (CLEAN_CSV.replace("1000", '"1,000"'), "line 2: '1,000' .* other numbers have '.'"),
        (
            SPREADSHEET_VARIANTS["decimal commas"].replace("1000", "1.000"),
            "line 2: '1.000' .* other numbers",
        ),
        ('env,arm,seed,status,x\nE,NA,0,done,"1,250"\n', "line 2: '1,250' .* ambiguous"),
        (CLEAN_CSV.replace("NA,1", "NA,1.5"), "line 3: seed must be an integer .* got 1.5"),
        (CLEAN_CSV.replace("NA,1", "NA,"), "line 3: seed must be an integer .* got nan"),
        (CLEAN_CSV.replace("true,1", "tru,1"), "line 5: unknown arm 'tru'; did you mean"),
        (CLEAN_CSV.replace("diverged", "lost"), "line 4: unknown status 'lost'"),
        (CLEAN_CSV.replace("steps", "Eval_Return"), "line 1: two columns are named eval_return"),
        (CLEAN_CSV.replace("status", "state"), "has no column status"),
        (CLEAN_CSV.encode("utf-16"), "is not UTF-8"),
        ("", "has no column env"),
    ],
)
def test_a_corrupt_file_is_rejected_with_its_line_number(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"runs\.csv,? {message}"):
        load_runs_text(tmp_path, text)


def test_curves_truncated_at_a_line_boundary_are_rejected(tmp_path):
    path = write_trained_study(tmp_path, seeds=2) / "curves.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-3]))
    with pytest.raises(InputError, match=r"curves\.csv, line 18: the file is truncated"):
        _ = load(tmp_path).curves


def test_a_study_with_no_finished_run_is_partial(tmp_path):
    write_manifest(tmp_path, claims=[{"expect": "dqn > 0"}, {"expect": "every dqn > 0"}])
    (tmp_path / "work").mkdir()
    assert "Partial study: 0 of 10 planned runs" in report(tmp_path).read_text()
    assert (tmp_path / "verdicts.csv").read_text().count("inconclusive") == 2


def test_a_newer_format_version_is_rejected(tmp_path):
    (write_trained_study(tmp_path) / "provenance.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="later release"):
        load(tmp_path)


def test_loading_imports_no_module_that_the_manifest_names(tmp_path, monkeypatch):
    write_trained_study(
        tmp_path,
        points=2,
        envs={"E": "plugin:E-v0"},
        agent={"kind": "plugin:Agent"},
        probes=["plugin:P"],
    )
    (tmp_path / "plugin.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    assert report(tmp_path).exists()


def test_find_result_directories_skips_nested_hidden_and_archived_ones(tmp_path):
    for name in ("published/a", "local/b", "local/b/inner", "local/c.set-aside/1", ".d"):
        write_manifest(tmp_path / name)
    assert find_result_directories(tmp_path) == [tmp_path / "local/b", tmp_path / "published/a"]
