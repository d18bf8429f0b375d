"""NumPy result files: the MP-DQN scripts' .npy and Stable-Baselines3's evaluations.npz."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.analysis.data.csv_reader import MAX_FILE_BYTES
from qablate.errors import InputError
from qablate.result_format import Array

_READ_ERRORS = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def read_returns(path: Path) -> Array:
    """Return the episode returns in a .npy file, with +inf for each non-finite value."""
    try:
        returns = np.lib.format.open_memmap(path, mode="r")
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {path} as an array of numbers: {error}") from None
    if returns.ndim != 1 or returns.dtype.kind not in "fiu" or not len(returns):
        raise InputError(
            f"{path} must contain one return per episode in one dimension,"
            f" got shape {returns.shape} and dtype {returns.dtype}"
        )
    return replace_non_finite(returns)


def read_evaluations(path: Path) -> pd.DataFrame:
    """Return one row per evaluation, with the means over its episodes."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if not {"timesteps", "results"} <= set(archive.files):
                raise InputError(
                    f"{path} has an unknown format: an .npz file must have the arrays timesteps"
                    f" and results, as evaluations.npz does, got {', '.join(archive.files[:10])}"
                )
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path} expands beyond the limit of {MAX_FILE_BYTES >> 30} GiB")
            names = [name for name in ("timesteps", "results", "successes") if name in archive]
            arrays = {name: np.asarray(archive[name], dtype=float) for name in names}
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {path} as arrays of numbers: {error}") from None
    steps = arrays.pop("timesteps")
    rows = {"step": steps}
    for name, values in arrays.items():
        if values.ndim != 2 or values.shape[:1] != steps.shape or not values.size:
            raise InputError(
                f"{path}: {name} must have shape (evaluations, episodes) with one row per entry of"
                f" timesteps, got {values.shape} and {steps.shape}"
            )
        means = replace_non_finite(values).mean(axis=1)
        rows["eval_return" if name == "results" else "success"] = means
    return pd.DataFrame(rows)


def replace_non_finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.inf).astype(float)
