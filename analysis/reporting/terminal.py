"""Console output of the analysis commands."""

import math
import multiprocessing
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.formatting import format_count, format_number
from qablate.analysis.inference.statistics import MAX_SEEDS
from qablate.analysis.inference.verdicts import Verdict, group_by_claim, verify
from qablate.result_format import FIGURES_DIRECTORY

if TYPE_CHECKING:
    from qablate.analysis.inference.agreement import Agreement
    from qablate.analysis.inference.seed_plans import Design, SeedPlan
    from qablate.analysis.reporting.report import ReportSummary

_VERDICT_STYLES = {"supported": "bold green", "refuted": "bold red", "inconclusive": "bold yellow"}
_AGREEMENT_STYLES = {
    "identical": "bold green",
    "consistent": "bold green",
    "different": "bold red",
    "inconclusive": "bold yellow",
}
_MIN_POOL_REPORTS = 3  # for fewer, starting processes takes longer than it saves
_MAX_POOL_WORKERS = 8


def analyze_and_print(directory: StrPath) -> list[Verdict]:
    """Print a study's verdicts, then write its figures, tables and report."""
    study = load(directory)
    verdicts = verify(study)
    print_verdicts(study, verdicts)
    print_message()
    _write_and_announce_report(study, print_notes=False)  # printed with the verdicts
    print_message(f"Figures: {study.path / FIGURES_DIRECTORY}")
    return verdicts


@contextmanager
def open_report_pool(directories: Sequence[Path]) -> Iterator[Callable[[Path], ReportSummary]]:
    """Write reports in parallel, and yield a function that waits for that of one directory."""
    if len(directories) < _MIN_POOL_REPORTS:
        yield _write_and_announce_report
        return
    worker_count = min(len(directories), os.cpu_count() or 1, _MAX_POOL_WORKERS)
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"))
    try:
        futures = {
            directory: pool.submit(_write_and_announce_report, directory)
            for directory in directories
        }
        yield lambda directory: futures[directory].result()
    finally:
        pool.shutdown(cancel_futures=True)


def _write_and_announce_report(
    directory: StrPath | Study, print_notes: bool = True
) -> ReportSummary:
    # Imported here, because `qablate verify` does not need matplotlib.
    from qablate.analysis.reporting.report import write_report

    with print_warnings_as_notes():
        summary = write_report(load(directory))
    print_message("  ".join([f"Report:  {summary.path}", *(summary.notes if print_notes else [])]))
    return summary


def print_verdicts(study: Study, verdicts: Sequence[Verdict], exploratory: bool = False) -> None:
    print_message()
    print_message(
        Text.assemble(
            _create_text(study.manifest.name, "bold"), _create_text(f"  {study.path}", "dim")
        )
    )
    if study.manifest.question:
        print_message(_create_text(study.manifest.question, "italic"))
    print_message(_create_text(study.size_summary, "dim"))
    notes = list(study.notes)
    if exploratory:
        notes.append("Exploratory: these claims were not declared in the study's manifest.")
    elif not study.is_partial and any(verdict.is_pending for verdict in verdicts):
        notes.append("Partial study: some claims need more seeds; qablate run trains them.")
    for note in notes:
        print_message(_create_text(note, "yellow"))
    for claim, rows in group_by_claim(verdicts):
        margin = f", margin {claim.margin:g}" if claim.margin else ""
        print_message()
        print_message(_create_text(claim.text or claim.id, "bold"))
        name = f"{claim.id}: " if claim.text else ""
        print_message(_create_text(f"{name}{claim.expect} in {claim.metric}{margin}", "dim"))
        _print_verdict_rows(rows)
    print_message()
    print_message(format_verdict_counts(verdicts) if verdicts else "This study has no claims.")


def print_agreements(agreements: Sequence[Agreement]) -> None:
    for row in agreements:
        outcome = Text(f"  {row.outcome:<14}", _AGREEMENT_STYLES[row.outcome])
        print_message(Text.assemble(outcome, _create_text(f"{row.arm} on {row.env}: {row.reason}")))


def print_seed_plans(design: Design, plans: Sequence[SeedPlan], uses_pilot_gaps: bool) -> None:
    counts = ", ".join(map(str, design.interim_seeds))
    interim = f" and interim_seeds [{counts}]" if counts else ""
    tests = format_count(design.test_count, "test")
    print_message(f"Seeds per arm for {100 * design.power:g}% power, with {tests}{interim}:")
    for plan in plans:
        name = f"{plan.claim} on {plan.env}: " if plan.claim else ""
        print_message(f"  {name}{_describe_seed_plan(plan)}")
    seed_counts = [plan.seeds for plan in plans if not math.isnan(plan.seeds)]
    if len(seed_counts) > 1:
        print_message(f"The largest is {_format_seed_count(max(seed_counts))}.")
    if uses_pilot_gaps:
        note = "A pilot's gaps are noisy; pass the smallest one that matters with --gap."
        print_message(_create_text(note, "yellow"))


def _describe_seed_plan(plan: SeedPlan) -> str:
    if math.isnan(plan.seeds):
        return f"unknown; {plan.remark}"
    parts = [_format_seed_count(plan.seeds)]
    if plan.expected_seeds < plan.seeds:
        parts.append(f"stopping at {plan.expected_seeds:,.1f} on average")
    parts.append(f"for a gap of {format_number(plan.gap)}")
    if not math.isnan(plan.difference_sd):
        parts[-1] += f" and per-seed differences with sd {format_number(plan.difference_sd)}"
    return "; ".join(filter(None, [", ".join(parts), plan.remark]))


def _format_seed_count(count: float) -> str:
    return f"more than {MAX_SEEDS:,} seeds" if math.isinf(count) else f"{count:,.0f} seeds"


def format_verdict_counts(verdicts: Sequence[Verdict]) -> Text:
    counts = Counter(verdict.verdict for verdict in verdicts)
    parts = [
        _create_text(f"{counts[name]} {name}", style)
        for name, style in _VERDICT_STYLES.items()
        if counts[name]
    ]
    return Text(", ").join(parts)


def print_message(line: str | Text = "") -> None:
    Console(highlight=False).print(
        _create_text(line) if isinstance(line, str) else line, soft_wrap=True
    )


@contextmanager
def print_warnings_as_notes() -> Iterator[None]:
    """Print each distinct warning of the block as a note, without its source location."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print_message(_create_text(f"Note: {message}.", "yellow"))


def _print_verdict_rows(verdicts: Sequence[Verdict]) -> None:
    console = Console(highlight=False)
    table = Table.grid(padding=(0, 2))
    table.add_column(width=14)
    table.add_column(overflow="fold")
    for row in verdicts:
        outcome = Text(f"  {row.verdict:<12}", _VERDICT_STYLES[row.verdict])
        finding = _create_text(f"{row.env}: {row.finding}")
        if console.is_terminal:
            table.add_row(outcome, Text.assemble(finding, "\n", _create_text(row.reason, "dim")))
        else:  # one line per verdict, for logs and grep
            print_message(Text.assemble(outcome, "  ", finding, _create_text(f"; {row.reason}")))
    if console.is_terminal:
        console.print(table)


def _create_text(text: str, style: str = "") -> Text:
    """Return `text` as literal text, with control characters replaced by spaces."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text).rstrip(), style)
