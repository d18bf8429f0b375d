"""The format of a result directory: file names, columns, CSV encoding and provenance.json."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from qablate.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Array = NDArray[np.float64]  # numeric columns, and the values computed from them

FORMAT_VERSION = 1
WEIGHTS_FORMAT_VERSION = 1
TRAINING_FLOAT_FORMAT = ".9g"  # nine significant digits preserve any float32

# Paths relative to a result directory.
STUDY_FILE = "study.yaml"
RUNS_FILE = "runs.csv"
CURVES_FILE = "curves.csv"
PROVENANCE_FILE = "provenance.json"
VERDICTS_FILE = "verdicts.csv"
EXPLORATORY_VERDICTS_FILE = "verdicts-exploratory.csv"
REPORT_FILE = "report.html"
TUNED_FILE = "tuned.yaml"
DIGEST_LOG_FILE = ".qablate-digests"
DETAILS_DIRECTORY = "details"
FIGURES_DIRECTORY = "figures"
TABLES_DIRECTORY = "tables"
ARCHIVE_DIRECTORY = "set-aside"
WORK_DIRECTORY = "work"
RUNS_DIRECTORY = f"{WORK_DIRECTORY}/runs"
SUPERSEDED_DIRECTORY = f"{WORK_DIRECTORY}/superseded"
CONTROL_DIRECTORY = f"{WORK_DIRECTORY}/live"
LOCK_FILE = f"{WORK_DIRECTORY}/qablate.lock"
FAILURES_FILE = f"{WORK_DIRECTORY}/failures.log"

# Files in the directory of one run, RUNS_DIRECTORY/CONDITION/SEED.
CHECKPOINT_FILE = "checkpoint.npz"
FINAL_CHECKPOINT_FILE = "final-checkpoint.npz"
EPISODES_FILE = "episodes.csv"
RESULT_FILE = "result.json"
WEIGHTS_FILE = "weights.npz"

# The page that links to the reports of several result directories.
INDEX_FILE = "index.html"

# RUN_KEY and AXES are lists because pandas treats a tuple as a single column label.
RUN_KEY = ["env", "arm", "seed"]
AXES = ["step", "episode"]
LEARNING_COLUMNS = ("loss", "mean_q")

# The columns that training writes between RUN_KEY and the factors.
BASE_RUN_COLUMNS = (
    "status",
    "steps",
    "episodes",
    "parameters",
    "train_return",
    "eval_auc",
    "eval_return",
)
BASE_CURVE_COLUMNS = (*AXES, "train_return", "eval_return")

# The built-in numeric columns of the loaded tables. `diverged` is derived from `status`.
_SHARED_METRICS = ("train_return", "eval_return", "success", *LEARNING_COLUMNS)
RUN_COLUMNS = ("steps", "episodes", "parameters", "eval_auc", "diverged", *_SHARED_METRICS)
CURVE_COLUMNS = (*AXES, *_SHARED_METRICS)

# Names that a factor or a probe column cannot have.
RESERVED_COLUMNS = frozenset({*RUN_KEY, *BASE_RUN_COLUMNS, *RUN_COLUMNS, *CURVE_COLUMNS})

# The columns in which a diverged run is imputed as the lowest value among the compared arms.
SCORE_COLUMNS = ("eval_return", "eval_auc", "train_return", "final_train_return", "success")

EPISODE_COLUMNS = ("episode", "step", "return", "success")
VERDICT_COLUMNS = (
    "claim",
    "env",
    "verdict",
    "estimate",
    "low",
    "high",
    "p",
    "p_adjusted",
    "n",
    "reason",
)

_RUN_PROVENANCE_KEYS = {"format_version", "study", "arms", "files", "launches"}

# Leading apostrophes match too, so that escaping a name such as '=x is reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_PORTABLE_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")
_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


class CorruptProvenanceError(InputError):
    """provenance.json is not a JSON object with a numeric `format_version`."""


def read_provenance(directory: Path) -> dict[str, Any]:
    """Return the content of provenance.json in `directory`, or {} if the file does not exist.

    Raises InputError if the file is unreadable, corrupt or newer than FORMAT_VERSION.
    """
    path = directory / PROVENANCE_FILE
    try:
        provenance = json.loads(path.read_bytes()) if path.exists() else {}
        version = provenance.get("format_version", FORMAT_VERSION)
        validate_format_version(directory, version, FORMAT_VERSION)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptProvenanceError(
            f"{path} is corrupt ({error}); restore or delete the file"
        ) from None
    return provenance


def read_run_provenance(directory: Path) -> dict[str, Any]:
    """Like `read_provenance`, but return {} unless the file is one that `qablate run` wrote."""
    try:
        provenance = read_provenance(directory)
    except CorruptProvenanceError:
        return {}
    return provenance if provenance.keys() >= _RUN_PROVENANCE_KEYS else {}


def validate_format_version(path: Path, version: int, max_version: int) -> None:
    if version > max_version:
        raise InputError(
            f"{path} has format_version {version}, expected at most {max_version}; it was written"
            " by a later release, so upgrade qablate"
        )


class EnvColumn(NamedTuple):
    """A column of both CSVs that an environment's `metrics` or `eval_variants` adds."""

    name: str
    base_column: str  # "eval_return", "success" or a key of `metrics`
    variant: str | None  # None for the environment of training


def get_variant_column(base_column: str, variant: str) -> str:
    return f"{base_column}_{variant}"


def list_env_columns(metrics: Collection[str], variants: Iterable[str]) -> list[EnvColumn]:
    """Return the columns in file order. `success_VARIANT` is stored only with `success`."""
    return [EnvColumn(metric, metric, None) for metric in metrics] + [
        EnvColumn(get_variant_column(base_column, variant), base_column, variant)
        for variant in variants
        for base_column in ("eval_return", "success", *metrics)
    ]


def get_details_file(name: str) -> str:
    """Return the path of the details table `name`, relative to the result directory."""
    return f"{DETAILS_DIRECTORY}/{name}.csv"


def format_csv(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return CSV text. The cells of `rows` must already be encoded; `header` is escaped here."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(escape_cell, header))
    writer.writerows(rows)
    return buffer.getvalue()


def encode_training_cell(value: object) -> str:
    """Encode a value that training measured."""
    if isinstance(value, float):
        # Adding 0.0 turns -0.0 into 0.0.
        return format(value + 0.0, TRAINING_FLOAT_FORMAT) if math.isfinite(value) else ""
    if isinstance(value, int):
        return str(int(value))  # int() turns a bool into 0 or 1
    return _encode_text_cell(value)


def encode_analysis_cell(value: object) -> str:
    """Encode an imported or computed value.

    Ten significant digits preserve a training cell and hide rounding differences between machines.
    """
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return f"{value:.0f}"
        return f"{value:.10g}" if math.isfinite(value) else ""
    return _encode_text_cell(value)


def escape_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def encode_filename(text: str) -> str:
    """Return a short ASCII path component for `text`.

    A portable name is returned unchanged. Any other name gets a digest suffix, so that distinct
    names have distinct files on a case-sensitive file system.
    """
    if _PORTABLE_FILENAME.fullmatch(text) and not _WINDOWS_DEVICE_NAME.fullmatch(text):
        return text
    prefix = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-_")[:48] or "name"
    return f"{prefix}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _encode_text_cell(value: object) -> str:
    return "" if value is None else escape_cell(str(value))
