"""Finds the `module:attribute` references in settings, without importing them."""

from collections.abc import Iterator
from typing import Any


def iter_code_references(settings: Any) -> Iterator[str]:
    """Yield each key and value in nested `settings` that has the form `module:attribute`.

    Any setting can name code, since users' classes define their own settings. The result therefore
    includes strings that name no module.
    """
    if isinstance(settings, dict):
        settings = list(settings.items())
    if isinstance(settings, list | tuple):
        for item in settings:
            yield from iter_code_references(item)
    elif isinstance(settings, str) and all(settings.partition(":")):
        yield settings
