"""One self-contained HTML page a study, and an index over several."""

import base64
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.inference.statistics import compute_unseen_failure_rate
from qablate.analysis.inference.verdicts import Verdict, group_by_claim, verify
from qablate.analysis.plotting.figures import draw
from qablate.analysis.reporting import markup, tables
from qablate.archive import open_output, remove_output, write_if_changed
from qablate.errors import InputError

_OURS = b'<meta name="generator" content="qablate">'


class Entry(NamedTuple):
    """A study as the index lists it."""

    page: Path
    name: str
    question: str
    size: str
    notes: list[str]
    verdicts: list[Verdict]


def report(directory: StrPath | Study) -> Path:
    """Write verdicts.csv, figures/, tables/ and report.html, and return the page."""
    return write_report(load(directory)).page


def write_report(study: Study) -> Entry:
    with open_output(study.path):
        return _write_report_files(study)


def _write_report_files(study: Study) -> Entry:
    verdicts, manifest = verify(study), study.manifest
    makers = [tables.score_table, tables.effect_table, tables.aggregate_table]
    results = [make(study) for make in makers] if len(study.runs) else []
    arms, diverged = tables.arm_table(study), tables.diverged_table(study)
    for table in [tables.verdict_table(verdicts), *results, arms, diverged]:
        for suffix, render in [("md", markup.format_markdown_table), ("tex", markup.latex)]:
            path = study.path / "tables" / f"{table.name}.{suffix}"
            if table.rows:
                write_if_changed(path, render(table))
            else:  # one from earlier runs would now be untrue
                remove_output(path)
    name = manifest.name + (f" ({manifest.profile})" if manifest.profile else "")
    entry = Entry(
        study.path / "report.html", name, manifest.question, study.size, study.notes, verdicts
    )
    page = _render(
        "report",
        study=entry,
        figures=draw(study),
        results=[table for table in results if table.rows],
        arms=arms,
        diverged=diverged,
        caveat=_caveat(verdicts),
        imported=study.is_imported,
        provenance=tables.provenance_tables(study),
        manifest=(study.path / "study.yaml").read_text("utf-8-sig", errors="replace"),
    )
    write_if_changed(entry.page, page)
    return entry


def write_index(entries: Sequence[Entry], path: Path) -> None:
    if path.is_file() and _OURS not in path.read_bytes():
        raise InputError(f"{path} is not qablate's, and is left alone; name another with --index")
    links = [quote(Path(os.path.relpath(e.page, path.parent)).as_posix()) for e in entries]
    write_if_changed(path, _render("index", studies=list(zip(entries, links, strict=True))))


def _caveat(verdicts: Sequence[Verdict]) -> str:
    runs = min((verdict.n for verdict in verdicts if verdict.n), default=0)
    if not runs:
        return ""
    rate = compute_unseen_failure_rate(runs)
    return (
        f"With n = {runs}, a failure that occurs in {100 * rate:.2g}% of runs"
        " may not have been sampled. A t-test assumes that such failures affect the compared arms"
        " equally, and a median does not measure them."
    )


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(values)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "by_claim": group_by_claim,
        "embedded": lambda path: base64.b64encode(path.read_bytes()).decode(),
    }
    return templates
