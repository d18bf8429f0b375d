"""Generation of study.yaml and tuned.yaml, with a check that they can be read back."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from qablate.errors import InputError
from qablate.experiments.discovery import SHIPPED_MANIFEST_DIRECTORY
from qablate.experiments.plan import Plan
from qablate.manifest.loader import Manifest, build_manifest
from qablate.manifest.yaml_io import dump_yaml, parse_file_content
from qablate.result_format import STUDY_FILE


def render_study_file(plan: Plan, directory: Path) -> bytes:
    """Return the content that study.yaml in `directory` must have for `plan`.

    That is the existing content, comments included, if it describes the same study.
    """
    path = directory / STUDY_FILE
    content = render_manifest(plan.document, plan.run_config.import_from, path)
    with suppress(OSError, InputError):
        existing = path.read_bytes()
        if existing != content and _normalize_manifest(existing, path) == _normalize_manifest(
            content, path
        ):
            return existing
    return content


def render_manifest(document: dict[str, Any], import_from: Iterable[Path], path: Path) -> bytes:
    """Serialize `document` for the file `path`, with `import_from` relative to its directory.

    Raises InputError if the result could not be read back.
    """
    parent = path.parent.resolve()
    directories = [
        Path(os.path.relpath(directory, parent)).as_posix()
        for directory in import_from
        if directory != SHIPPED_MANIFEST_DIRECTORY
    ]
    document = _abbreviate_seeds(document) | {"import_from": directories}
    document["tune"] = _abbreviate_seeds(document.get("tune", {}))
    document["claims"] = document.pop("claims", [])  # last, so that users can append to them
    document = {  # `agent` is required, even if each arm sets its own `kind`.
        key: value for key, value in document.items() if value not in ("", [], {}) or key == "agent"
    }
    try:
        content = dump_yaml(document).encode()
        _parse_manifest(content, path)
    except InputError as error:
        raise InputError(
            f"the study cannot be stored as {path.name}, with its aliases expanded and its "
            f"defaults filled in: {error}"
        ) from None
    return content


def _parse_manifest(content: bytes, path: Path) -> Manifest:
    data, source = parse_file_content(content, path)
    if not isinstance(data, dict):
        raise source.create_error((), f"must be a mapping, got {type(data).__name__}")
    return build_manifest(data, source)


def _normalize_manifest(content: bytes, path: Path) -> str:
    """Return a repr, which unlike `==` distinguishes the order of arms, and `true` from 1."""
    return repr(_parse_manifest(content, path).document)


def _abbreviate_seeds(section: dict[str, Any]) -> dict[str, Any]:
    seeds = section.get("seeds")
    if seeds and seeds == list(range(seeds[0], seeds[0] + len(seeds))):
        return section | {"seeds": f"{seeds[0]}..{seeds[-1]}"}
    return section
