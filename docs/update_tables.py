"""Regenerate the tables of verdicts, scores and speed in the docs from results/published.

Each table is between the markers `<!-- KIND STUDY... -->` and `<!-- end -->`. `make docs` runs this
script, and CI fails if it changes a file.
"""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from qablate.analysis.data.study import Study, find_result_directories, load
from qablate.analysis.formatting import format_metric_filename, format_number
from qablate.analysis.inference.claims import Hypothesis
from qablate.analysis.inference.contrasts import is_numeric
from qablate.analysis.inference.verdicts import group_by_claim, verify
from qablate.analysis.reporting.markup import escape_markdown
from qablate.result_format import FIGURES_DIRECTORY, encode_filename

ROOT = Path(__file__).parents[1]
PUBLISHED_DIRECTORY = ROOT / "results" / "published"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLE_BLOCK = re.compile(r"(<!-- (?!end)(\w+)([\w -]*) -->\n).*?(<!-- end -->)", re.DOTALL)
OUTCOMES = ("supported", "refuted", "inconclusive")

type Rows = Iterator[list[str]]
"""Markdown cells: the header row, the delimiter row, then the body."""


def generate_study_rows(page: Path) -> Rows:
    yield ["Study", "Profile", "Seeds", "Budget per run", *map(str.title, OUTCOMES)]
    yield ["---", "---", "---:", "---", "---:", "---:", "---:"]
    for study in map(load, find_result_directories(PUBLISHED_DIRECTORY)):
        manifest, counts = study.manifest, Counter(row.verdict for row in verify(study))
        yield [
            _format_link(manifest.name, study.path, page),
            manifest.profile or "default",
            str(len(manifest.seeds)),
            study.budget_summary,
            *(str(counts[outcome]) for outcome in OUTCOMES),
        ]


def generate_verdict_rows(page: Path, *study_names: str) -> Rows:
    yield ["Claim", "Source", "Metric", "Environment", "Verdict", "Estimate [95% CI]", "n"]
    yield ["---"] * 5 + ["---:"] * 2
    for study in (load(PUBLISHED_DIRECTORY / name) for name in study_names):
        for claim, verdicts in group_by_claim(verify(study)):
            link = _format_link(claim.metric, _get_figure_path(study, verdicts[0].hypothesis), page)
            claim_cells = [*map(escape_markdown, [claim.text, claim.source or "ours"]), link]
            for row in verdicts:
                outcome = row.verdict if row.verdict == "inconclusive" else f"**{row.verdict}**"
                env = escape_markdown(row.env)
                yield [*claim_cells, env, outcome, row.formatted_estimate, str(row.n)]
                claim_cells = ["", "", ""]


def generate_score_rows(page: Path, study_name: str) -> Rows:
    """Yield the mean ± standard deviation of the final return, or on Goal of the success rate."""
    study = load(PUBLISHED_DIRECTORY / study_name)
    yield ["Agent", *study.envs]
    yield ["---", *["---:"] * len(study.envs)]
    for arm in study.arms:
        final_scores = [
            study.get_runs(env, arm)["success" if env == "Goal" else "eval_return"]
            for env in study.envs
        ]
        yield [arm, *map(_format_mean_and_std, final_scores)]


def generate_speed_rows(page: Path) -> Rows:
    baselines = {"rejax": "rejax (JAX)", "sbx": "SBX (JAX)", "sb3": "Stable-Baselines3"}
    yield [
        "Microseconds per step per run",
        "qablate",
        *baselines.values(),
        "Fraction of peak matmul throughput",
    ]
    yield ["---", *["---:"] * 5]
    for row in pd.read_csv(PUBLISHED_DIRECTORY / "speed.csv").to_dict("records"):
        baseline_cells = [_format_baseline_time(row[name], row["qablate"]) for name in baselines]
        peak_fraction = f"{row['share']:.0%}"
        yield [row["workload"], format_number(row["qablate"]), *baseline_cells, peak_fraction]


ROW_GENERATORS: dict[str, Callable[..., Rows]] = {
    "studies": generate_study_rows,
    "verdicts": generate_verdict_rows,
    "scores": generate_score_rows,
    "speed": generate_speed_rows,
}


def _format_baseline_time(baseline_time: float, qablate_time: float) -> str:
    """Return the time with its ratio to qablate's, or an empty cell if it was not measured."""
    if pd.isna(baseline_time):
        return ""
    ratio = baseline_time / qablate_time
    return f"{format_number(baseline_time)} ({format_number(ratio, ratio)}x)"


def _format_mean_and_std(scores: pd.Series) -> str:
    decimals = 3 if scores.abs().max() < 10 else 0
    return f"{scores.mean():,.{decimals}f} ± {scores.std():,.{decimals}f}"


def _get_figure_path(study: Study, hypothesis: Hypothesis) -> Path:
    """Return the sensitivity figure if the claim has a numeric factor, else the score figure."""
    metric, subject = format_metric_filename(hypothesis.metric), hypothesis.expectation.subject
    factors = [term.factor for term in subject] if isinstance(subject, tuple) else []
    name = f"scores-{metric}"
    if numeric_factors := [key for key in factors if is_numeric(study.manifest.factors[key])]:
        name = f"sensitivity-{metric}-to-{encode_filename(numeric_factors[0])}"
    return study.path / FIGURES_DIRECTORY / f"{name}.png"


def _format_link(text: str, target: Path, page: Path) -> str:
    return f"[{escape_markdown(text)}]({Path(os.path.relpath(target, page.parent)).as_posix()})"


def render_block(page: Path, block: re.Match[str]) -> str:
    start_marker, kind, study_names, end_marker = block.groups()
    rows = ROW_GENERATORS[kind](page, *study_names.split())
    return "".join([start_marker, *(f"| {' | '.join(row)} |\n" for row in rows), end_marker])


def main() -> None:
    for page in PAGES:
        text = TABLE_BLOCK.sub(functools.partial(render_block, page), page.read_text("utf-8"))
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
