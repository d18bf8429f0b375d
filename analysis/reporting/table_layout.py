"""Fits a LaTeX table into a width, with a smaller font and then with stacked blocks of columns."""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

# In points: a column and the text of LaTeX's two-column article, the narrowest in common use.
TABLE_WIDTHS = {"single": 229.0, "double": 469.0}
COMPACT_SETTINGS = r"\footnotesize\setlength{\tabcolsep}{3pt}"

# Upper bounds on the character widths of 10-point Computer Modern, which is wider than Times.
_CHARACTER_WIDTHS = {
    **dict.fromkeys("0123456789acegosz/*$\N{FIGURE SPACE}\N{EN DASH}\N{DAGGER}", 5.0),
    **dict.fromkeys("bdhknpquvxy", 5.6),
    **dict.fromkeys("rt()I", 4.0),
    **dict.fromkeys(" fj\N{NO-BREAK SPACE}", 3.4),
    **dict.fromkeys("il.,:[]", 2.8),
    **dict.fromkeys("mMW@%", 10.3),
}
_DEFAULT_CHARACTER_WIDTH = 7.8
_BOLD_ALLOWANCE = 3.0  # points per numeric column
_MIN_HEADING_LENGTH = 14  # characters per line of a wrapped heading


class Layout(NamedTuple):
    blocks: list[range]  # the indices of the numeric columns of each block
    headings: list[list[str]]  # the lines of each column's heading
    is_compact: bool  # requires COMPACT_SETTINGS


def select_layout(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_column_count: int,
    groups: Sequence[str],
    width: str | None,
) -> Layout:
    """Return the least changed layout that fits `width`, a key of TABLE_WIDTHS.

    `groups` has the label above each numeric column, or is empty. If no layout fits, because the
    text columns are too wide, the result is one compact block.
    """
    numeric_columns = range(text_column_count, len(header))
    plain = Layout([numeric_columns], [[heading] for heading in header], is_compact=False)
    if width is None:
        return plain
    cell_widths = [max(map(_estimate_width, column)) for column in zip(*rows, strict=True)]

    def estimate_table_width(layout: Layout) -> float:
        scale, padding = (0.85, 6) if layout.is_compact else (1, 12)
        widths = [
            max(cell_width + _BOLD_ALLOWANCE * (i in numeric_columns), *map(_estimate_width, lines))
            for i, (cell_width, lines) in enumerate(zip(cell_widths, layout.headings, strict=True))
        ]
        # The blocks are rows of one tabular, so they share its column widths.
        shared = [
            max(widths[block[offset]] for block in layout.blocks if offset < len(block))
            for offset in range(max(map(len, layout.blocks)))
        ]
        excess = 0.0  # of the groups' labels over the columns below them
        for block in layout.blocks if groups else []:
            spans = groupby(block, lambda column: groups[column - text_column_count])
            label_excesses = (
                _estimate_width(label) - sum(shared[column - block.start] for column in columns)
                for label, columns in spans
            )
            excess = max(excess, sum(max(0, value) for value in label_excesses))
        all_widths = [*widths[:text_column_count], *shared]
        return scale * (sum(all_widths) + excess) + padding * len(all_widths)

    headings = [
        textwrap.wrap(text, _MIN_HEADING_LENGTH, break_long_words=False, break_on_hyphens=False)
        or [""]
        for text in header
    ]
    candidates = [plain, plain._replace(headings=headings)]
    candidates.append(Layout([numeric_columns], headings, is_compact=True))
    spans = [len(list(span)) for _, span in groupby(groups)] or [len(numeric_columns)]
    for size in range(max(spans), 0, -1):
        blocks = _split_columns(text_column_count, spans, size)
        candidates += [Layout(blocks, headings, is_compact) for is_compact in (False, True)]
    fitting = (item for item in candidates if estimate_table_width(item) <= TABLE_WIDTHS[width])
    return next(fitting, candidates[2])


def _split_columns(start: int, spans: Sequence[int], max_size: int) -> list[range]:
    """Split each span of columns, from index `start`, into even blocks of at most `max_size`."""
    blocks = []
    for span in spans:
        size, stop = math.ceil(span / math.ceil(span / max_size)), start + span
        blocks += [range(first, min(first + size, stop)) for first in range(start, stop, size)]
        start = stop
    return blocks


def _estimate_width(text: str) -> float:
    return sum(_CHARACTER_WIDTHS.get(character, _DEFAULT_CHARACTER_WIDTH) for character in text)
