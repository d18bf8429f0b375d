"""The columns that a manifest's `metrics` and `eval_variants` add, and what is known about them."""

from qablate.analysis.expressions import normalize_column_name
from qablate.manifest.arms import Setup
from qablate.manifest.loader import Manifest
from qablate.result_format import SCORE_COLUMNS, list_env_columns


def map_setup_columns(setup: Setup) -> dict[str, str]:
    """Map each column that the environment of `setup` adds to its base column, both normalized."""
    return {
        normalize_column_name(column.name): normalize_column_name(column.base_column)
        for column in list_env_columns(setup.env.metrics, setup.env.eval_variants)
    }


def list_measured_columns(manifest: Manifest) -> list[str]:
    """Return the columns that any environment of `manifest` adds."""
    return list(_map_base_columns(manifest))


def get_base_column(manifest: Manifest, column: str) -> str:
    """Return `column` without the suffix of its evaluation variant."""
    return _map_base_columns(manifest).get(column, column)


def is_score_column(manifest: Manifest, column: str) -> bool:
    """Return whether `column` is a return or a success rate, for which higher is better."""
    return get_base_column(manifest, column) in SCORE_COLUMNS


def is_user_metric(manifest: Manifest, column: str) -> bool:
    """Return whether `column` is an entry of `metrics`, whose better direction is unknown."""
    base_column = _map_base_columns(manifest).get(column)
    return base_column is not None and base_column not in SCORE_COLUMNS


def _map_base_columns(manifest: Manifest) -> dict[str, str]:
    return {
        column: base_column
        for arm in manifest.arms
        for setup in arm.setups.values()
        if setup.env.metrics or setup.env.eval_variants
        for column, base_column in map_setup_columns(setup).items()
    }
