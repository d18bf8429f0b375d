"""Converts the `claims` argument of the public functions to validated claims."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qablate.errors import InputError
from qablate.manifest.diagnostics import SourceMap, explain_validation_error, format_value
from qablate.manifest.loader import Manifest, read_claims
from qablate.manifest.schema import Claim, Claims

DEFAULT_METRIC = "eval_return"
_MAX_ID_CHARACTERS = 180

type ClaimsArgument = str | os.PathLike[str] | Sequence[str | Mapping[str, Any]]


def resolve_claims(
    manifest: Manifest, claims: ClaimsArgument | None
) -> tuple[list[Claim], SourceMap]:
    """Return the claims of a file or a list, or for None those of `manifest`, with their source."""
    if claims is None:
        return manifest.claims, manifest.source
    if isinstance(claims, str) and set(claims) & set("<>") and not Path(claims).exists():
        raise InputError(
            f"claims must be an existing file or a list, got {format_value(claims)};"
            f" in Python, pass one claim as [{format_value(claims)}]"
        )
    if isinstance(claims, str | os.PathLike):
        path = Path(claims).expanduser()
        return read_claims(path), SourceMap(path)
    if not isinstance(claims, list | tuple) or not claims:
        raise InputError(
            "claims must be a path, or a non-empty list of strings or mappings,"
            f" got {format_value(claims)}"
        )
    source, data = SourceMap(Path("argument")), {"claims": _fill_defaults(claims)}
    try:
        return Claims.model_validate(data).claims, source
    except ValidationError as error:
        raise source.create_error(*explain_validation_error(error, Claims, data)) from None


def _fill_defaults(claims: Sequence[Any]) -> list[dict[str, Any]]:
    """Give each claim a metric, and an id that states the claim."""
    entries: list[dict[str, Any]] = []
    for index, claim in enumerate(claims):
        if not isinstance(claim, str | Mapping):
            raise InputError(
                f"claims[{index}] must be a string such as 'A > B' or a mapping,"
                f" got {format_value(claim)}"
            )
        entry = {"expect": claim} if isinstance(claim, str) else dict(claim)
        metric = entry.setdefault("metric", DEFAULT_METRIC)
        statement = " ".join(f"{entry.get('expect')} in {metric}".split())
        default_id = statement[:_MAX_ID_CHARACTERS].rstrip()
        if any(other["id"] == default_id for other in entries):
            default_id += f" ({index + 1})"
        entries.append({"id": default_id} | entry)
    return entries
