"""Formats a table of plain text as Markdown or LaTeX, with special characters escaped."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from qablate.analysis.reporting.table_layout import COMPACT_SETTINGS, Layout, select_layout

# pdflatex has no text glyphs for these, which are common in the names of RL methods.
_GREEK_LETTERS = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda"),
    *("mu", "nu", "xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega"),
)
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{DAGGER}": r"$^\dagger$",
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{NO-BREAK SPACE}": "~",
    "\N{FIGURE SPACE}": r"\phantom{0}",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in _GREEK_LETTERS
    },
    "\N{GREEK CAPITAL LETTER DELTA}": r"$\Delta$",
}


class Table(NamedTuple):
    name: str  # the file name without its suffix
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]  # a row with fewer cells than `header` is the heading of a section
    text_column_count: int  # the remaining columns are numeric and right-aligned
    bold_cells: frozenset[tuple[int, int]] = frozenset()  # (row, column); only the first word
    header_groups: Sequence[str] = ()  # a label above each numeric column; equal ones are merged
    width: str | None = None  # a key of TABLE_WIDTHS, into which the LaTeX table is fitted

    def is_heading(self, row_index: int) -> bool:
        return len(self.rows[row_index]) < len(self.header)


def format_markdown_table(table: Table) -> str:
    numeric_column_count = len(table.header) - table.text_column_count
    delimiter_row = ["---"] * table.text_column_count + ["---:"] * numeric_column_count
    header = list(table.header)
    for column, group in enumerate(table.header_groups, table.text_column_count):
        header[column] = f"{group}: {header[column]}"
    rows = [[escape_markdown(cell) for cell in row] for row in table.rows]
    for row, column in table.bold_cells:
        rows[row][column] = re.sub(r"^[^ \N{DAGGER}]+", r"**\g<0>**", rows[row][column])
    for index in filter(table.is_heading, range(len(rows))):
        rows[index] = [f"*{rows[index][0]}*", *[""] * (len(header) - 1)]
    lines = [
        f"| {' | '.join(row)} |" for row in [map(escape_markdown, header), delimiter_row, *rows]
    ]
    return "\n".join([*lines, "", escape_markdown(table.caption), ""])


def escape_markdown(text: str) -> str:
    # Underscores inside a word and brackets that form no link have no effect, so they are kept.
    pattern = r"[\\`*|&$]|[<~](?! )|(?<![^\W_])_|_(?![^\W_])|(?<=\])\("
    return re.sub(pattern, r"\\\g<0>", " ".join(text.split()))


def format_latex_table(table: Table) -> str:
    """Return a booktabs `tabular` without a float, for use with \\input."""
    rows = [row for index, row in enumerate(table.rows) if not table.is_heading(index)]
    text_count = table.text_column_count
    layout = select_layout(table.header, rows, text_count, table.header_groups, table.width)
    column_count = text_count + max(map(len, layout.blocks))
    blocks = [_format_latex_block(table, layout, block, column_count) for block in layout.blocks]
    lines = [
        rf"\begin{{tabular}}{{{('l' * text_count).ljust(column_count, 'r')}}}",
        r"\toprule",
        "\n\\midrule[\\heavyrulewidth]\n".join(blocks),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if layout.is_compact:
        lines = [f"{{{COMPACT_SETTINGS}%", *lines[:-1], f"{lines[-1]}}}"]
    return "\n".join([f"% {_escape_latex(' '.join(table.caption.split()))}", *lines, ""])


FORMATTERS = {"latex": format_latex_table, "markdown": format_markdown_table}
SUFFIXES = {"latex": ".tex", "markdown": ".md"}


def _format_latex_block(table: Table, layout: Layout, block: range, column_count: int) -> str:
    """Return the header and all rows, with the text columns and the numeric columns in `block`."""
    columns = [*range(table.text_column_count), *block]
    lines = _format_latex_groups(table, block) if table.header_groups else []
    headings = [
        _format_latex_heading(layout.headings[column], "r" if column in block else "l")
        for column in columns
    ]
    lines += [_join_latex_cells(headings), r"\midrule"]
    for index, row in enumerate(table.rows):
        if table.is_heading(index):
            heading = rf"\multicolumn{{{column_count}}}{{l}}{{\emph{{{_escape_latex(row[0])}}}}} \\"
            lines += [r"\midrule", heading]
        else:
            lines.append(_join_latex_cells([_format_latex_cell(table, index, c) for c in columns]))
    return "\n".join(lines)


def _format_latex_groups(table: Table, block: range) -> list[str]:
    cells, rules, start = [""] * table.text_column_count, "", table.text_column_count + 1
    for label, members in groupby(table.header_groups[c - table.text_column_count] for c in block):
        span = len(list(members))
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_escape_latex(label)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}"
        start += span
    return [_join_latex_cells(cells), rules]


def _format_latex_heading(lines: Sequence[str], alignment: str) -> str:
    if len(lines) == 1:
        return _escape_latex(lines[0])
    body = r"\\{}".join(map(_escape_latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _format_latex_cell(table: Table, row: int, column: int) -> str:
    cell = _escape_latex(table.rows[row][column])
    if column >= table.text_column_count:
        cell = re.sub(r"(?<!e)[-+]", r"$\g<0>$", cell)
    if (row, column) in table.bold_cells:
        cell = re.sub(r"\d[\d,.]*", r"\\textbf{\g<0>}", cell, count=1)
    return cell


def _escape_latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(char, char) for char in text.replace("\n", " "))
    return re.sub("-(?=-)", "-{}", escaped)


def _join_latex_cells(cells: Sequence[str]) -> str:
    # Otherwise the preceding command would parse a leading [ or * as its argument.
    guard = "{}" if cells[0].startswith(("[", "*")) else ""
    return guard + " & ".join(cells) + r" \\"
