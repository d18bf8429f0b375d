import re
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from qablate.analysis.reporting.paper_table import format_table
from qablate.errors import InputError
from tests.analysis.studies import SPECIAL_NAMES, write_scored_study, write_trained_study

SCORES = {
    "Best": [10, 12, 11, 13, 14, 12],
    "Close": [12, 10, 12, 11, 14, 11],
    "Worst": [1.0, 1.2, 0.9, 1.1, 1.0, 0.8],
}


def read_rows(directory, *columns, **options):
    """Return the first numeric cell of each Markdown row, as (name, cell)."""
    lines = format_table(directory, *columns, format="markdown", **options).splitlines()
    return [tuple(line[2:-2].split(" | ")[:2]) for line in lines[2:] if line.startswith("|")]


def get_bold_arms(directory, *columns, **options):
    return [name for name, cell in read_rows(directory, *columns, **options) if "**" in cell]


def test_a_column_has_one_precision_and_students_interval(tmp_path):
    half_widths = [
        np.ptp(stats.ttest_1samp(runs, 0).confidence_interval()) / 2 for runs in SCORES.values()
    ]
    assert read_rows(write_scored_study(tmp_path, SCORES)) == [
        ("Best", f"**12.0** ± {half_widths[0]:.1f}"),
        ("Close", f"**11.7** ± {half_widths[1]:.1f}"),
        ("Worst", f"1.0 ± {half_widths[2]:.1f}"),
    ]
    assert read_rows(tmp_path, spread="sd", decimals=3)[0][1] == "**12.000** ± 1.414"


def test_differences_from_the_reference_are_paired(tmp_path):
    write_scored_study(tmp_path, SCORES, figures={"reference": "Worst", "names": {"Worst": "Base"}})
    half_width = np.ptp(stats.ttest_rel(SCORES["Best"], SCORES["Worst"]).confidence_interval()) / 2
    rows = read_rows(tmp_path, decimals=2)
    assert rows[3:5] == [("*Difference from Base*", ""), ("Best", f"+11.00 ± {half_width:.2f}")]
    assert read_rows(tmp_path, reference="Best")[-1][1].startswith("-11.0")


def test_bold_follows_the_goal_of_the_metric(tmp_path):
    write_scored_study(tmp_path, SCORES, column="latency")
    assert get_bold_arms(tmp_path, "latency") == []
    assert "figures.goals: latency" in format_table(tmp_path, "latency")
    assert get_bold_arms(tmp_path, "latency", goals={"latency": "min"}) == ["Worst"]
    assert get_bold_arms(tmp_path, "latency", goals={"latency": "max"}) == ["Best", "Close"]


@pytest.mark.parametrize(("column", "sign"), [("eval_return", 1), ("latency", -1)])
def test_diverged_runs_never_help_their_arm(tmp_path, column, sign):
    scores = {
        "Stable": [sign * value for value in SCORES["Best"]],
        "Lucky": [sign * 20, *[None] * 5],
        "Weak": [sign * value for value in SCORES["Worst"]],
    }
    envs = {"E": {"metrics": {"latency": "mean"}}}
    write_scored_study(tmp_path, scores, column=column, envs=envs)
    options = {"goals": {"latency": "min"}}
    assert get_bold_arms(tmp_path, column, **options) == ["Stable"]
    # (20 + 5 * 0.8) / 6, where 0.8 is the worst finished run
    assert read_rows(tmp_path, column, **options)[1][1].startswith(f"{sign * 4:.1f}†")


def test_too_few_runs_give_no_bold(tmp_path):
    write_scored_study(tmp_path, {"A": [1, 2, 3], "B": [7, 8, 9]})
    assert get_bold_arms(tmp_path) == []


def test_an_untested_arm_is_not_bold(tmp_path):
    write_scored_study(tmp_path, SCORES | {"Few": [0.1, 0.2, 0.3]})
    assert get_bold_arms(tmp_path) == ["Best (n = 6)", "Close (n = 6)"]


def test_the_caption_explains_a_bold_arm_below_a_better_mean(tmp_path):
    assert "high variance" not in format_table(write_scored_study(tmp_path, SCORES))
    write_scored_study(tmp_path, SCORES | {"Noisy": [-40, 40, -30, 30, -20, 20]})
    assert get_bold_arms(tmp_path) == ["Best", "Close", "Noisy"]
    assert "high variance" in format_table(tmp_path)


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        (["Worst < *", "every Worst <= 3"], ["Worst"]),
        (["Best > Worst", {"expect": "Best ~ Close", "margin": 1}], ["Best", "Close", "Full"]),
        (["Best > Full"], ["Worst"]),
        (["Worst < Best", "Best > Close"], []),
    ],
)
def test_claims_that_agree_imply_the_goal_of_a_user_metric(tmp_path, claims, expected):
    scores, envs = SCORES | {"Full": SCORES["Close"]}, {"E": {"metrics": {"latency": "mean"}}}
    write_scored_study(tmp_path, scores, *claims, column="latency", envs=envs)
    assert get_bold_arms(tmp_path, "latency") == expected
    assert get_bold_arms(tmp_path, "latency", goals={"latency": "min"}) == ["Worst"]


def test_differences_allow_for_the_interim_analyses_of_each_directory(tmp_path):
    rng = np.random.default_rng(0)
    full, stopped, other = rng.normal([[9], [0], [5]], 1, (3, 20)).tolist()
    directories = [tmp_path / name for name in ("staged", "fixed")]
    scores = {"Full": full, "Stopped": stopped[:5]}
    write_scored_study(directories[0], scores, "Full > *", interim_seeds=[5])
    write_scored_study(directories[1], {"Other": other})
    # The analyses at 5 and 20 seeds have a quarter and three quarters of the 5% level.
    expected = [
        np.ptp(stats.ttest_rel(full[: len(runs)], runs).confidence_interval(level)) / 2
        for runs, level in [(stopped[:5], 0.9875), (other, 0.9625)]
    ]
    rows = read_rows(directories, reference="Full", decimals=3)[-2:]
    assert [name for name, _ in rows] == ["Stopped (n = 5)", "Other (n = 20)"]
    assert [float(cell.split()[-1]) for _, cell in rows] == pytest.approx(expected, abs=1e-3)


def test_tiny_values_share_a_power_of_ten(tmp_path):
    write_scored_study(tmp_path, {"A": np.multiply(SCORES["Best"], 1e-9).tolist()})
    assert "1e-8) |\n| --- | ---: |\n| A | 1.20 ± 0.15 |" in format_table(
        tmp_path, format="markdown"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "Bets"}, "did you mean Best"),
        ({"reference": "Best", "arms": ["Worst"]}, "one of the selected arms"),
        ({"columns": "eval_retrun"}, "did you mean eval_return"),
        ({"spread": "std"}, "did you mean sd"),
        ({"format": "tex"}, "did you mean latex"),
        ({"width": "wide"}, "width"),
        ({"decimals": -1}, "decimals must be an integer in"),
        ({"title": "T"}, "unknown argument title"),
    ],
)
def test_an_invalid_argument_raises_input_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        format_table(write_scored_study(tmp_path, SCORES), **options)


@pytest.fixture(scope="module")
def special_study(tmp_path_factory):
    arms = {name: {} for name in [*SPECIAL_NAMES, "ε-greedy λ"] if "双" not in name}
    directory = tmp_path_factory.mktemp("special")
    return write_trained_study(directory, 2, [(0, 1)], seeds=5, envs=["a_b", "50%"], arms=arms)


def test_markdown_keeps_names_literal(special_study):
    text = format_table(special_study, format="markdown", reference="_[b]|*c*")
    page = MarkdownIt().enable("table").render(text)
    assert "<em>Difference from _[b]|*c*</em>" in page
    assert re.search(r"<strong>[\d.]+</strong> ±", page)
    assert "<img" not in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_its_caption(special_study, tmp_path):
    columns, goals = ["eval_return", "eval_auc"], {"eval_auc": "min"}
    text = format_table(special_study, columns, reference="$x^2$ & 50% #1", goals=goals)
    assert all(command in text for command in (r"\textbf", r"\cmidrule", r"\dagger"))
    caption, tabular = text.removeprefix("% ").split("\n", 1)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\begin{table}"
        f"\\caption{{{caption}}}\n{tabular}\\end{{table}}\\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_fit_a_two_column_article(tmp_path):
    envs = ["Platform", "Goal", "MountainCar"]
    arms = {"Full": {}, "w/o Prioritization": {}}
    write_trained_study(tmp_path, 2, seeds=5, envs=envs, arms=arms)
    metrics, checks = ["eval_return", "eval_auc", "mean(train_return)"], []
    for width, limit in [("single", r"\columnwidth"), ("double", r"\textwidth")]:
        for metric_count, env_count in [(1, 3), (2, 2), (3, 1), (3, 3)]:
            options = {"envs": envs[:env_count], "reference": "Full", "width": width}
            table = format_table(tmp_path, metrics[:metric_count], **options)
            assert table.count(r"$\pm$") == 3 * metric_count * env_count + 1  # one in the caption
            checks.append(
                rf"\setbox0\hbox{{{table}\unskip}}\ifdim\wd0>{limit}\errmessage{{wide}}\fi"
            )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
        + "\n".join(checks)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]
