"""Loading a manifest: read the file, apply a profile and overrides, validate, expand the arms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from qablate.errors import suggest_name
from qablate.manifest.ablation import format_ablation_arm
from qablate.manifest.arms import Arm, expand_arms
from qablate.manifest.diagnostics import KeyPath, SourceMap, explain_validation_error, format_value
from qablate.manifest.layers import find_shadowing_key, iter_leaves
from qablate.manifest.overrides import (
    Assignment,
    Overrides,
    apply_override,
    normalize_sections,
    parse_overrides,
)
from qablate.manifest.schema import Budget, Claim, Claims, Document, EnvironmentEntry, Evaluation
from qablate.manifest.yaml_io import parse_yaml, read_yaml
from qablate.result_format import list_env_columns

_MAX_LISTED_LAYERS = 6


@dataclass(frozen=True)
class Manifest:
    """A validated manifest, with its factors expanded into arms."""

    name: str
    question: str
    profile: str | None
    envs: dict[str, EnvironmentEntry]
    seeds: list[int]
    budget: Budget  # the default; `Arm.setups` has the budget of each arm and environment
    evaluation: Evaluation
    factors: dict[str, list[Any]]
    arms: list[Arm]
    probes: dict[str, dict[str, Any]]
    claims: list[Claim]
    document: Document = field(repr=False)
    source: SourceMap = field(repr=False)
    # The generated modules of definitions in a script or notebook: content by file name.
    pickled_files: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def ablation_arms(self) -> dict[str, str]:
        """For each component of `ablate`, the arm that lacks it. FULL_ARM has all of them."""
        return {component: format_ablation_arm(component) for component in self.document.ablate}


def read_manifest(
    path: str | PathLike[str],
    profile: str | None = None,
    overrides: Overrides = (),
    seeds: int | str | Sequence[int] | None = None,
) -> Manifest:
    """Read the manifest at `path`, and apply `profile`, `overrides` and `seeds` in that order.

    Raises:
        InputError: The manifest, any of its profiles, or an argument is invalid.
    """
    return resolve_manifest(*read_yaml(Path(path)), profile, overrides, seeds)


def resolve_manifest(
    data: Any,
    source: SourceMap,
    profile: str | None,
    overrides: Overrides,
    seeds: int | str | Sequence[int] | None,
) -> Manifest:
    """Like `read_manifest`, for parsed `data`."""
    if not isinstance(data, dict):
        raise source.create_error(
            (),
            "must be a mapping with the keys name, envs, budget and agent, "
            f"got {format_value(data)}",
        )
    manifest = build_manifest(data, source)
    profiles, original_names = manifest.document.profiles, _list_names(manifest)
    variants = {name: _apply_profile(data, source, name, profiles[name]) for name in profiles}
    if profile in variants:
        data, manifest = variants[profile]
    elif profile not in (None, manifest.profile):
        message = f"has no profile {profile}; {suggest_name(profile or '', profiles)}"
        raise source.create_error((), message)
    if overrides:
        assignments = parse_overrides(overrides, data)
        data, manifest = _apply_assignments(data, manifest.source, assignments, "--set")
    if seeds is not None:
        value = parse_yaml(seeds, "--seeds") if isinstance(seeds, str) else seeds
        value = list(value) if isinstance(value, range | tuple) else value
        data, manifest = _apply_assignments(data, manifest.source, [(("seeds",), value)], "--seeds")
    # Removing an arm or an environment must not turn its entries in `figures` into errors.
    figures = manifest.document.figures.remove_names(original_names - _list_names(manifest))
    return replace(manifest, document=manifest.document.model_copy(update={"figures": figures}))


def read_claims(path: str | PathLike[str]) -> list[Claim]:
    """Read the claims from a YAML file that is either a list or a mapping with a `claims` key."""
    data, source = read_yaml(Path(path))
    claims = data.get("claims") if isinstance(data, dict) else data
    if not claims:
        raise source.create_error((), "contains no claims; expected a list or a `claims` key")
    return _validate_model(Claims, {"claims": claims}, source).claims


def build_manifest(data: dict[str, Any], source: SourceMap) -> Manifest:
    """Validate the parsed manifest `data`, and expand its arms."""
    # A section whose entries are all commented out parses as null; treat it as absent.
    known_keys = Document.model_fields
    data = {key: value for key, value in data.items() if value is not None or key not in known_keys}
    document = _validate_model(Document, data, source)
    for name in ("seeds", "finalist_seeds") if document.tune else ():
        if shared_seeds := set(getattr(document.tune, name) or ()) & set(document.seeds):
            raise source.create_error(
                ("seeds",),
                f"seed {min(shared_seeds)} is also among tune.{name}; "
                "claims must be tested on held-out seeds",
            )
    return Manifest(
        name=document.name,
        question=document.question,
        profile=document.profile,
        envs=document.envs,
        seeds=document.seeds,
        budget=document.budget,
        evaluation=document.evaluation,
        factors=document.factors,
        arms=expand_arms(document, source),
        probes=document.probes,
        claims=document.claims,
        document=document,
        source=source,
    )


def _list_names(manifest: Manifest) -> set[str]:
    """Return the names of the arms, the environments and the environments' columns."""
    envs = manifest.envs.values()
    columns = [c.name for env in envs for c in list_env_columns(env.metrics, env.eval_variants)]
    return {*(arm.name for arm in manifest.arms), *manifest.envs, *columns}


def _validate_model[Model: BaseModel](
    model: type[Model], data: dict[str, Any], source: SourceMap
) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # Error locations refer to the normalized sections. A value_error may come from the
        # normalization itself, which would raise again.
        if error.errors()[0]["type"] != "value_error":
            data = normalize_sections(data)
        raise source.create_error(*explain_validation_error(error, model, data)) from None


def _apply_profile(
    data: dict[str, Any], source: SourceMap, name: str, overrides: dict[str, Any]
) -> tuple[dict[str, Any], Manifest]:
    data = {**data, "profile": name}
    return _apply_assignments(data, source, parse_overrides(overrides, data), f"profile {name}")


def _apply_assignments(
    data: dict[str, Any], source: SourceMap, assignments: list[Assignment], origin: str
) -> tuple[dict[str, Any], Manifest]:
    """Return the updated data and its manifest. Errors name `origin` instead of a line."""
    changed_keys = [leaf for key, value in assignments for leaf, _ in iter_leaves(value, key)]
    # An error is reported at the first unknown component of a key, which has no line number.
    new_prefixes = [
        key[:length]
        for key in changed_keys
        for length in range(1, len(key))
        if key[:length] not in source.line_numbers
    ]
    origins = dict.fromkeys([*new_prefixes, *changed_keys], origin)
    source = replace(source, override_origins=source.override_origins | origins)
    for key, value in assignments:
        try:
            data = apply_override(data, key, value)
        except ValueError as error:
            raise source.create_error(key, str(error)) from None
    manifest = build_manifest(data, source)
    for key in changed_keys:
        _validate_not_shadowed(manifest, key)
    return data, manifest


def _validate_not_shadowed(manifest: Manifest, key: KeyPath) -> None:
    """Raise InputError if a later layer overrides `key` in every run that it applies to."""
    layer_names = []
    for setup in (setup for arm in manifest.arms for setup in arm.setups.values()):
        shadowing_key = find_shadowing_key(setup.layers, key)
        if shadowing_key == ():
            return
        if shadowing_key:
            layer_names.append(".".join(shadowing_key))
    if layer_names:
        layers = ", ".join(list(dict.fromkeys(layer_names))[:_MAX_LISTED_LAYERS])
        message = f"changes no run, because it is overridden by {layers}; set it there"
        raise manifest.source.create_error(key, message)
