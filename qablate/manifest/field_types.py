"""The validated field types that the sections of a manifest share."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from qablate.manifest.diagnostics import format_value

MAX_RUNS = 100_000
MAX_SEED = 2**32 - 1


def _validate_name(name: str) -> str:
    if not 0 < len(name) <= 200 or name != name.strip() or re.search(r"[\x00-\x1f\x7f]", name):
        raise ValueError(
            "a name must be one line of 1 to 200 characters without leading or trailing "
            f"whitespace, got {format_value(name)}"
        )
    return name


def reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, got {str(value).lower()}")
    return value


def validate_unique(values: Iterable[Any], noun: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"the {noun} {value} is repeated; keep only one")


def _expand_seeds(seeds: Any) -> Any:
    if isinstance(seeds, list):
        return seeds
    match = re.fullmatch(r"(?:(\d+)\s*\.\.\s*)?(\d+)", str(seeds).strip())
    if not match:
        raise ValueError(
            "must be a count (30), a range (100..129) or a list ([1, 2, 3]), "
            f"got {format_value(seeds)}"
        )
    first, last = (int(match[1]), int(match[2])) if match[1] else (0, int(match[2]) - 1)
    if match[1] and first > last:
        raise ValueError(f"a range must have first <= last, got {first}..{last}")
    if not 1 <= (seed_count := last - first + 1) <= MAX_RUNS:
        raise ValueError(f"the seed count must be between 1 and {MAX_RUNS:,}, got {seed_count:,}")
    return list(range(first, last + 1))


def _validate_unique_seeds(seeds: list[int]) -> list[int]:
    validate_unique(seeds, "seed")
    return seeds


def convert_to_mapping(entries: Any) -> Any:
    """Convert a name, or a list of names and `{name: settings}` items, to a mapping by name."""
    entries = [entries] if isinstance(entries, str) else entries
    if not isinstance(entries, list):
        return entries
    mappings = [entry if isinstance(entry, dict) else {str(entry): {}} for entry in entries]
    validate_unique((name for mapping in mappings for name in mapping), "name")
    return {name: value for mapping in mappings for name, value in mapping.items()}


Name = Annotated[str, AfterValidator(_validate_name)]
Count = Annotated[int, BeforeValidator(reject_boolean), Field(ge=1, le=10**12)]
Index = Annotated[int, BeforeValidator(reject_boolean), Field(ge=0)]
Seed = Annotated[int, BeforeValidator(reject_boolean), Field(ge=0, le=MAX_SEED)]
Seeds = Annotated[
    list[Seed],
    Field(min_length=1, max_length=MAX_RUNS),
    BeforeValidator(_expand_seeds),
    AfterValidator(_validate_unique_seeds),
]
SettingsMapping = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)
]
