"""Validates figure options against a study's names. Imports neither pandas nor matplotlib."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qablate.analysis.expressions import normalize_column_name, parse_metric
from qablate.analysis.formatting import format_metric_filename
from qablate.errors import InputError, suggest_name
from qablate.manifest.diagnostics import KeyPath, explain_validation_error, format_value
from qablate.manifest.figure_options import FigureOptions
from qablate.manifest.loader import Manifest
from qablate.manifest.yaml_io import read_yaml
from qablate.result_format import CURVE_COLUMNS, RUN_COLUMNS, encode_filename

# The file name of a figure starts with its kind.
METRIC_KINDS = ("curve", "scores", "contributions", "effects", "sensitivity")
AGGREGATE_KINDS = ("aggregate", "profiles", "iqm")
PROBE_KINDS = ("jacobian", "sweep", "values")
KINDS = (*METRIC_KINDS, *AGGREGATE_KINDS, *PROBE_KINDS)


def validate_figure_options(manifest: Manifest, columns: Iterable[str]) -> None:
    """Raise InputError if `figures` has an unknown name. `columns` are those not built in."""
    _validate_names(
        manifest.document.figures,
        manifest,
        columns,
        lambda key, message: manifest.source.create_error(("figures", *key), message),
    )


def parse_arguments(
    arguments: Mapping[str, Any], manifest: Manifest, columns: Iterable[str]
) -> FigureOptions:
    """Validate the keyword `arguments` of a function. None is the same as an omitted argument."""
    data = {key: value for key, value in arguments.items() if value is not None}
    return _parse_options(
        data, manifest, columns, lambda key, message: InputError(f"{'.'.join(key)}: {message}")
    )


def read_options(path: object, manifest: Manifest, columns: Iterable[str]) -> FigureOptions:
    """Return the `figures` section of the YAML file `path`, or that of `manifest` for None."""
    if path is None:
        validate_figure_options(manifest, columns)
        return manifest.document.figures
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"options_file must be a path, got {format_value(path)}")
    data, source = read_yaml(Path(path))
    if not isinstance(data, dict) or "figures" not in data:
        raise source.create_error((), "must be a mapping with the key `figures`")
    return _parse_options(
        data["figures"] or {},
        manifest,
        columns,
        lambda key, message: source.create_error(("figures", *key), message),
    )


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless the argument `name` is None or one of `choices`."""
    if value is not None and not (isinstance(value, str) and value in choices):
        raise InputError(f"invalid {name} {value!r}; {suggest_name(str(value), choices)}")


def validate_keywords(
    function: Callable[..., object], keywords: Iterable[str], option_names: Collection[str]
) -> None:
    """Raise InputError unless each of the extra `keywords` of `function` is in `option_names`."""
    for name in keywords:
        if name not in option_names:
            known_names = [*option_names, *inspect.signature(function).parameters][:-1]
            raise InputError(f"unknown argument {name}; {suggest_name(name, known_names)}")


def matches_figure(prefix: str, figure_name: str) -> bool:
    """Return whether `figure_name` starts with the hyphen-separated components of `prefix`."""
    return f"{figure_name}-".startswith(f"{prefix}-")


def _parse_options(
    data: Any,
    manifest: Manifest,
    columns: Iterable[str],
    create_error: Callable[[KeyPath, str], InputError],
) -> FigureOptions:
    try:
        options = FigureOptions.model_validate(data)
    except ValidationError as error:
        raise create_error(*explain_validation_error(error, FigureOptions, data)) from None
    _validate_names(options, manifest, columns, create_error)
    return options


def _validate_names(
    options: FigureOptions,
    manifest: Manifest,
    extra_columns: Iterable[str],
    create_error: Callable[[KeyPath, str], InputError],
) -> None:
    arms, envs = [arm.name for arm in manifest.arms], list(manifest.envs)
    columns = [*RUN_COLUMNS, *CURVE_COLUMNS, *map(normalize_column_name, extra_columns)]
    columns = list(dict.fromkeys(columns))
    factors = list(map(normalize_column_name, manifest.factors))
    checks: list[tuple[KeyPath, Iterable[str], str, list[str]]] = [
        (("names",), options.names, "arm or environment", [*arms, *envs]),
        (("order",), options.order, "arm", arms),
        (("colors",), options.colors, "arm", arms),
        (("reference",), filter(None, [options.reference]), "arm", arms),
        (("action_names",), options.action_names, "environment", envs),
        (("labels",), map(normalize_column_name, options.labels), "column", columns + factors),
        (("bounds",), map(normalize_column_name, options.bounds), "column", columns),
        (("goals",), map(normalize_column_name, options.goals), "column", columns),
        *((key, limits, "environment", envs) for key, limits in _iter_env_limits(options)),
    ]
    for key, names, noun, known_names in checks:
        for name in names:
            if name not in known_names:
                message = f"unknown {noun} {name!r}; {suggest_name(name, known_names)}"
                raise create_error(key, message)
    display_names = [options.names.get(arm, arm) for arm in arms]
    for name in options.names.values():
        if display_names.count(name) > 1:
            raise create_error(("names",), f"two arms would both be shown as {name!r}")
    prefixes = _list_figure_prefixes(manifest, columns) if options.per_figure else []
    for name in options.per_figure:
        if name not in KINDS and not any(matches_figure(prefix, name) for prefix in prefixes):
            message = f"unknown figure {name!r}; {suggest_name(name, [*KINDS, *prefixes])}"
            raise create_error(("per_figure", name), message)


def _iter_env_limits(options: FigureOptions) -> Iterator[tuple[KeyPath, Mapping[str, Any]]]:
    """Yield the key and value of each limit that is a mapping by environment."""
    limits: dict[KeyPath, Any] = {("bounds", name): pair for name, pair in options.bounds.items()}
    sections = {("per_figure", name): section for name, section in options.per_figure.items()}
    for key, section in [((), options), *sections.items()]:
        limits |= {(*key, "xlim"): section.xlim, (*key, "ylim"): section.ylim}
    return ((key, value) for key, value in limits.items() if isinstance(value, dict))


def _list_figure_prefixes(manifest: Manifest, columns: list[str]) -> list[str]:
    """Return `KIND-METRIC` and `KIND-ENV` for each figure that the study can have."""
    metrics = list(map(encode_filename, columns))
    for claim in manifest.claims:
        with suppress(InputError):  # validate_claims reports it, with its location
            metrics.append(format_metric_filename(parse_metric(claim.metric)))
    return [
        *(f"{kind}-{metric}" for kind in METRIC_KINDS for metric in metrics),
        *(f"{kind}-{encode_filename(env)}" for kind in PROBE_KINDS for env in manifest.envs),
    ]
