"""A CSV reader for files that a spreadsheet may have saved. Errors name the line."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from qablate.analysis.expressions import normalize_column_name
from qablate.errors import InputError
from qablate.result_format import Array, unescape_cell

MAX_FILE_BYTES = 2**30  # two million rows of curves.csv take about 20% of this
_MAX_HEADER_LINE = 20
_CHUNK_ROW_COUNT = 20_000  # rows held in memory as text

_AMBIGUOUS_NUMBER = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*")  # 1,250 is 1250 or 1.25

type _Row = tuple[int, list[str]]  # line number and cells


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]  # normalized
    labels: list[str]  # as spelled in the file


def read_table(
    path: Path,
    required_columns: Sequence[str],
    text_columns: Collection[str] = (),
    numeric_columns: Collection[str] = (),
    column_filter: Callable[[str], bool] = bool,
    keep_non_finite: bool = False,
) -> pd.DataFrame:
    """Return the columns that pass `column_filter`, indexed by line number.

    All column names are normalized by `normalize_column_name`. `text_columns` hold strings, and
    other columns hold floats, with NaN for an empty cell. A column with text but no number is
    omitted, unless it is in `numeric_columns` or `required_columns`, which raises InputError.
    A cell that spells NaN or infinity is read as NaN, or as +inf if `keep_non_finite` is true.
    """
    with _open_csv(path) as file:
        header = _find_header(file, required_columns)
        if missing := [name for name in required_columns if name not in header.names]:
            raise InputError(
                f"{path} has no column {', '.join(missing)}:"
                f" its header must contain {', '.join(required_columns)}"
            )
        parser = _TableParser(path, file, header, np.inf if keep_non_finite else np.nan)
        return parser.parse_table(
            text_columns, {*numeric_columns, *required_columns}, column_filter
        )


def read_column_labels(path: Path, required_columns: Sequence[str]) -> dict[str, str]:
    """Map each normalized name to its spelling in the header that `read_table` would select."""
    with _open_csv(path) as file:
        header = _find_header(file, required_columns)
    return {name: label for name, label in zip(header.names, header.labels, strict=True) if name}


def has_columns(path: Path, names: Sequence[str]) -> bool:
    return set(names) <= read_column_labels(path, names).keys()


def validate_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, which must be at most MAX_FILE_BYTES."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes, larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
        )
    return size


@contextmanager
def _open_csv(path: Path) -> Iterator[TextIO]:
    validate_file_size(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _find_header(file: TextIO, required_columns: Sequence[str]) -> _Header:
    """Return the first line with all `required_columns`, or else the one with most of them."""
    required = set(required_columns)
    best_header, best_count = _Header(0, ",", [], []), 0
    for line_number in range(1, _MAX_HEADER_LINE + 1):
        line = file.readline(2**16)
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            labels = [unescape_cell(cell).strip() for cell in cells]
            names = [normalize_column_name(label) for label in labels]
            if (count := len(required.intersection(names))) > best_count:
                best_header, best_count = _Header(line_number, delimiter, names, labels), count
        if best_count == len(required):
            break
    return best_header


class _TableParser:
    """Parses the rows of `file`, which is positioned after `header`."""

    def __init__(self, path: Path, file: TextIO, header: _Header, non_finite_value: float) -> None:
        self._path = path
        self._file = file
        self._header = header
        self._non_finite_value = non_finite_value
        self._separator_locations: dict[str, str] = {}  # first use of each decimal separator
        self._has_unambiguous_separator = False  # one that cannot be a thousands separator
        self._text_locations: dict[str, str] = {}  # first non-numeric cell of each column
        self._last_line = "\n"

    def parse_table(
        self,
        text_columns: Collection[str],
        numeric_columns: Collection[str],
        column_filter: Callable[[str], bool],
    ) -> pd.DataFrame:
        chunks: dict[str, list[np.ndarray]] = {}
        for name in filter(column_filter, filter(None, self._header.names)):
            if name in chunks:
                raise InputError(
                    f"{self._path}, line {self._header.line_number}: two columns are named {name}"
                )
            chunks[name] = []
        all_line_numbers: list[int] = []
        row_iterator = self._read_rows()
        last_rows: list[_Row] = []
        while rows := list(islice(row_iterator, _CHUNK_ROW_COUNT)):
            last_rows = last_rows[-100:] + rows
            line_numbers, row_cells = zip(*rows, strict=True)
            all_line_numbers += line_numbers
            for name, cells in zip(self._header.names, zip(*row_cells, strict=True), strict=True):
                if name in chunks:
                    chunks[name].append(
                        _parse_text_column(cells)
                        if name in text_columns
                        else self._parse_numeric_column(name, cells, line_numbers)
                    )
        self._validate_last_cell(last_rows, set(chunks).difference(text_columns))
        self._validate_decimal_separators()
        columns = {
            name: np.concatenate(arrays or [np.empty(0, object if name in text_columns else float)])
            for name, arrays in chunks.items()
        }
        for name, location in self._text_locations.items():
            if name in numeric_columns or np.isfinite(columns.pop(name)).any():
                raise InputError(f"{location} is not a number; correct it, or leave the cell empty")
        return pd.DataFrame(columns, index=pd.Index(all_line_numbers, name="line"))

    def _read_lines(self) -> Iterator[str]:
        for line in self._file:
            self._last_line = line
            yield line

    def _read_rows(self) -> Iterator[_Row]:
        """Yield the non-blank rows, each padded or trimmed to the width of the header."""
        header_line_number, delimiter, names, _ = self._header
        reader = csv.reader(
            self._read_lines(), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        width = len(names)
        min_width = max(index for index, name in enumerate(names) if name) + 1
        try:
            for cells in reader:
                # Testing the first cell avoids the join for most rows.
                if not (cells and cells[0].strip()) and not "".join(cells).strip():
                    continue
                line_number = header_line_number + reader.line_num
                if len(cells) != width:
                    is_truncated = len(cells) < min_width
                    if is_truncated or "".join(cells[width:]).strip():
                        cause = "is truncated" if is_truncated else "has an extra delimiter"
                        raise InputError(
                            f"{self._path}, line {line_number}: the row {cause}; expected {width}"
                            f" cells, got {len(cells)}"
                        )
                    cells = (cells + [""] * width)[:width]
                yield line_number, cells
        except csv.Error as error:
            line_number = header_line_number + reader.line_num
            raise InputError(
                f"{self._path}, line {line_number}: the row is truncated or incorrectly quoted"
                f" ({error})"
            ) from None

    def _parse_numeric_column(
        self, name: str, cells: Sequence[str], line_numbers: Sequence[int]
    ) -> Array:
        joined = "".join(cells)
        normalized = [cell.replace(",", ".") for cell in cells] if "," in joined else cells
        try:
            values = np.array([cell or "nan" for cell in normalized], dtype=float)
        except ValueError:
            values = np.array([_parse_number(cell) for cell in normalized])
            for index in np.flatnonzero(np.isnan(values)).tolist():
                if cells[index].strip().casefold() not in ("", "nan"):
                    location = self._format_location(line_numbers[index], name, cells[index])
                    self._text_locations.setdefault(name, location)
                    break
        for separator in ".,":
            is_known = separator in self._separator_locations and self._has_unambiguous_separator
            if separator in joined and not is_known:
                self._record_separator(separator, name, cells, line_numbers, values)
        indices = np.flatnonzero(~np.isfinite(values)).tolist()
        values[indices] = [self._non_finite_value if cells[i].strip() else np.nan for i in indices]
        return values

    def _record_separator(
        self,
        separator: str,
        name: str,
        cells: Sequence[str],
        line_numbers: Sequence[int],
        values: Array,
    ) -> None:
        for cell, line_number, value in zip(cells, line_numbers, values, strict=True):
            if separator in cell and np.isfinite(value):
                location = self._format_location(line_number, name, cell)
                self._separator_locations.setdefault(separator, location)
                if not _AMBIGUOUS_NUMBER.fullmatch(cell):
                    self._has_unambiguous_separator = True
                    return

    def _validate_decimal_separators(self) -> None:
        default, other = (",", ".") if self._header.delimiter == ";" else (".", ",")
        if other not in self._separator_locations:
            return
        if default in self._separator_locations:
            message = f"has {other!r} where other numbers have {default!r}"
        elif not self._has_unambiguous_separator:
            message = f"is ambiguous, since {other!r} can be a decimal or a thousands separator"
        else:
            return
        raise InputError(
            f"{self._separator_locations[other]} {message}; save the file with one decimal"
            " separator and no thousands separators"
        )

    def _validate_last_cell(self, rows: list[_Row], numeric_columns: Collection[str]) -> None:
        """Detect a truncated last number: no final newline, and an unusually short cell."""
        name = self._header.names[-1]
        if self._last_line.endswith(("\n", "\r")) or len(rows) < 2 or name not in numeric_columns:
            return
        line_number, cells = rows[-1]
        if len(cells[-1]) < min(len(other[-1]) for _, other in rows[:-1]):
            raise InputError(
                f"{self._format_location(line_number, name, cells[-1])} appears to be truncated;"
                " if it is complete, end the file with a newline"
            )

    def _format_location(self, line_number: int, name: str, cell: str) -> str:
        return f"{self._path}, line {line_number}: {cell[:40]!r} in column {name}"


def _parse_text_column(cells: Sequence[str]) -> np.ndarray:
    interned = {cell: unescape_cell(cell.strip()) for cell in set(cells)}
    return np.array([interned[cell] for cell in cells], dtype=object)


def _parse_number(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan
