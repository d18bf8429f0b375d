"""Checks that factors, metrics, evaluation variants and probes name distinct result columns."""

from collections.abc import Iterable, Iterator, Mapping

from qablate.analysis.expressions import normalize_column_name
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.loader import Manifest
from qablate.result_format import RESERVED_COLUMNS, EnvColumn, list_env_columns


def validate_column_names(
    manifest: Manifest, columns_by_probe: Mapping[str, Iterable[str]]
) -> None:
    """Raise InputError at the manifest key that repeats the name of a column."""
    columns: list[tuple[str, KeyPath]] = [(name, ("factors", name)) for name in manifest.factors]
    for probe, names in columns_by_probe.items():
        columns += ((name, ("probes", probe)) for name in names)
    columns += ((column.name, key) for column, key in _iter_env_columns(manifest))
    used_names = set(map(normalize_column_name, RESERVED_COLUMNS))
    for name, key in columns:
        if normalize_column_name(name) in used_names:
            message = f"the results already have a column named {name}"
            raise manifest.source.create_error(key, message)
        used_names.add(normalize_column_name(name))


def _iter_env_columns(manifest: Manifest) -> Iterator[tuple[EnvColumn, KeyPath]]:
    """Environments and arms that define a column in the same way share it."""
    seen_columns = set()
    for setup in (setup for arm in manifest.arms for setup in arm.setups.values()):
        for column in list_env_columns(setup.env.metrics, setup.env.eval_variants):
            if column not in seen_columns:
                seen_columns.add(column)
                section = "eval_variants" if column.variant else "metrics"
                yield column, setup.find_key("env", section, column.variant or column.name)
