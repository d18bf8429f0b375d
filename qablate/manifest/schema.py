"""The manifest schema. Agent and probe settings are validated by their own classes."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from qablate.manifest.ablation import normalize_ablate
from qablate.manifest.diagnostics import format_value
from qablate.manifest.field_types import (
    Count,
    Index,
    Name,
    Seeds,
    SettingsMapping,
    convert_to_mapping,
    reject_boolean,
    validate_unique,
)
from qablate.manifest.figure_options import FigureOptions
from qablate.manifest.tuning_schema import Tuning
from qablate.merge_rules import EVALUATION_SCHEDULE, ExclusiveFields
from qablate.settings import Settings

MAX_EVALUATION_POINTS = 10_000

type Reduction = Literal["mean", "sum", "last", "min", "max"]


def _validate_score_range(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError(f"must be [low, high] with low < high, got {format_value(bounds)}")
    return bounds


def _validate_bounds(bounds: Any) -> Any:
    is_pair = isinstance(bounds, list | tuple) and len(bounds) == 2
    is_numeric = is_pair and all(type(bound) in (int, float) for bound in bounds)
    if not (is_numeric and -1e100 < bounds[0] < bounds[1] < 1e100):
        raise ValueError(f"must be [low, high], two finite numbers with low < high, got {bounds!r}")
    return bounds


class Budget(Settings):
    """The training length of each run, in either steps or episodes."""

    steps: Count | None = None
    episodes: Count | None = None

    @model_validator(mode="after")
    def _validate_unit(self) -> Self:
        ExclusiveFields(("steps", "episodes")).validate(self)
        return self

    @property
    def unit(self) -> Literal["steps", "episodes"]:
        return "steps" if self.steps else "episodes"

    @property
    def amount(self) -> int:
        return self.steps or self.episodes or 0


class Evaluation(Settings):
    """The schedule of each run's greedy evaluations, and their episode counts."""

    points: Annotated[Count, Field(le=MAX_EVALUATION_POINTS)] = 20  # unused if `every` is set
    every: Count | None = None  # in the budget's unit
    episodes: Annotated[Count, Field(le=100_000)] = 10
    final_episodes: Annotated[Count, Field(le=100_000)] = 100

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if self.every and "points" in self.model_fields_set:
            EVALUATION_SCHEDULE.validate(self)
        return self

    @model_serializer(mode="wrap")
    def _omit_unused_points(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused_name = "points" if self.every else "every"
        return {name: value for name, value in serialize(self).items() if name != unused_name}

    def count_points(self, budget: Budget) -> int:
        """Return the number of evaluation points. The last is at the end of `budget`."""
        return -(-budget.amount // self.every) if self.every else self.points


Seconds = Annotated[float, BeforeValidator(reject_boolean), Field(gt=0, le=10**9)]


class Timeouts(Settings):
    """In seconds. They do not affect results, so they are not part of a run's fingerprint."""

    environment: Seconds = 300.0
    cluster: Seconds = 600.0


class Environment(Settings):
    """The arguments that construct an environment."""

    id: Name
    kwargs: SettingsMapping = {}
    decoys: Annotated[int, BeforeValidator(reject_boolean), Field(ge=0, le=10_000)] = 0
    max_steps: Count | None = None
    action_mask: bool = True
    wrappers: Annotated[list[Name | dict[Name, SettingsMapping]], Field(max_length=50)] = []
    metrics: Annotated[dict[Name, Reduction], Field(max_length=100)] = {}
    eval_variants: Annotated[dict[Name, SettingsMapping], Field(max_length=50)] = {}
    parameter_indices: Annotated[list[list[Index]], Field(min_length=1)] | None = None

    @field_validator("wrappers", mode="before")
    @classmethod
    def _convert_wrappers(cls, wrappers: Any) -> Any:
        return _normalize_wrappers(wrappers)

    @field_validator("metrics", mode="before")
    @classmethod
    def _convert_metrics(cls, metrics: Any) -> Any:
        return _normalize_metrics(metrics)

    @field_validator("eval_variants", mode="before")
    @classmethod
    def _drop_null_variants(cls, variants: Any) -> Any:
        if not isinstance(variants, dict):
            return {} if variants in (None, []) else variants
        return {name: kwargs for name, kwargs in variants.items() if kwargs is not None}

    @field_validator("parameter_indices")
    @classmethod
    def _validate_unique_indices(cls, indices_by_action: Any) -> Any:
        for indices in indices_by_action or ():
            validate_unique(indices, "index")
        return indices_by_action


class EnvironmentEntry(Environment):
    """An entry of `envs`, with the overrides for all arms on that environment."""

    agent: SettingsMapping = {}
    budget: Budget | None = None

    @field_validator("budget", mode="before")
    @classmethod
    def _treat_empty_as_unset(cls, budget: Any) -> Any:
        return None if budget == {} else budget


class Claim(Settings):
    """An entry of `claims`; `qablate.analysis` parses `metric` and `expect`."""

    id: Name
    text: str = ""
    metric: Name
    expect: str
    env: Name | None = None
    margin: Annotated[float, Field(ge=0)] | None = None
    bounds: Annotated[tuple[float, float], BeforeValidator(_validate_bounds)] | None = None
    source: str | None = None


class Claims(Settings):
    claims: list[Claim] = []

    @field_validator("claims")
    @classmethod
    def _validate_unique_ids(cls, claims: list[Claim]) -> list[Claim]:
        validate_unique((claim.id for claim in claims), "id")
        return claims


class Document(Claims):
    """The top-level keys of a manifest, before its arms are expanded."""

    name: Name
    question: str = ""
    profile: Name | None = None  # in study.yaml, the profile that was applied
    import_from: list[str] = []
    envs: Annotated[dict[Name, EnvironmentEntry], Field(min_length=1)]
    seeds: Seeds = list(range(10))
    interim_seeds: Annotated[list[Annotated[Count, Field(ge=5)]], Field(max_length=20)] = []
    budget: Budget
    evaluation: Evaluation = Evaluation()
    keep_checkpoints: bool = False
    agent: dict[str, Any]
    factors: dict[Name, Annotated[list[Any], Field(min_length=1)]] = {}
    labels: dict[Name, dict[str, Any]] = {}
    ablate: dict[Name, SettingsMapping] = {}  # by component, the overrides that remove it
    arms: dict[Name, SettingsMapping] = {}
    probes: dict[Name, SettingsMapping] = {}
    score_ranges: dict[Name, Annotated[list[float], AfterValidator(_validate_score_range)]] = {}
    figures: FigureOptions = FigureOptions()
    tensorboard: bool = False
    timeouts: Timeouts = Timeouts()
    tune: Tuning | None = None
    tuned: dict[Name, dict[Name, SettingsMapping]] = {}  # by arm, environment and dotted key
    profiles: Annotated[dict[Name, SettingsMapping], Field(max_length=50)] = {}

    @field_validator("envs", mode="before")
    @classmethod
    def _convert_envs(cls, envs: Any) -> Any:
        envs = normalize_envs(envs)
        if not isinstance(envs, dict):
            return envs
        entries = {name: entry or {} for name, entry in envs.items()}
        return {
            name: {"id": name, **entry} if isinstance(entry, dict) else entry
            for name, entry in entries.items()
        }

    @field_validator("probes", mode="before")
    @classmethod
    def _convert_probes(cls, probes: Any) -> Any:
        return convert_to_mapping(probes)

    @field_validator("ablate", mode="before")
    @classmethod
    def _convert_ablate(cls, ablate: Any) -> Any:
        return normalize_ablate(ablate)

    @field_validator("interim_seeds", mode="before")
    @classmethod
    def _convert_interim_seeds(cls, counts: Any) -> Any:
        return [counts] if isinstance(counts, int) else counts

    @field_validator("interim_seeds")
    @classmethod
    def _validate_interim_seeds(cls, counts: list[int]) -> list[int]:
        if any(first >= second for first, second in itertools.pairwise(counts)):
            raise ValueError(f"must be increasing seed counts, such as [10, 20], got {counts}")
        return counts


def normalize_envs(envs: Any) -> Any:
    """Convert `envs` to a mapping by name, whose entries dotted keys can address."""
    envs = convert_to_mapping(envs)
    if not isinstance(envs, dict):
        return envs
    return {name: _normalize_env(env) for name, env in envs.items()}


def _normalize_env(env: Any) -> Any:
    if isinstance(env, dict) and "metrics" in env:
        return env | {"metrics": _normalize_metrics(env["metrics"])}
    return {"id": env} if isinstance(env, str) else env


def _normalize_metrics(metrics: Any) -> Any:
    """Convert `metrics` to a mapping by name. The default reduction is the mean."""
    metrics = convert_to_mapping([] if metrics is None else metrics)
    if not isinstance(metrics, dict):
        return metrics
    return {name: "mean" if value in (None, {}) else value for name, value in metrics.items()}


def _normalize_wrappers(wrappers: Any) -> Any:
    """Convert `wrappers` to a list of `module:Class` and `{module:Class: kwargs}` items."""
    if isinstance(wrappers, dict):
        wrappers = [{name: kwargs} for name, kwargs in wrappers.items()]
    wrappers = [wrappers] if isinstance(wrappers, str) else [] if wrappers is None else wrappers
    return list(map(_normalize_wrapper, wrappers)) if isinstance(wrappers, list) else wrappers


def _normalize_wrapper(wrapper: Any) -> Any:
    is_single_item = isinstance(wrapper, dict) and len(wrapper) == 1
    name, kwargs = next(iter(wrapper.items())) if is_single_item else (wrapper, None)
    module, _, attribute = name.partition(":") if isinstance(name, str) else ("", "", "")
    if not (module and attribute and isinstance(kwargs, dict | None)):
        raise ValueError(
            "each item must be module:Class or {module:Class: {argument: value}}, such as "
            f"gymnasium.wrappers:NormalizeObservation, got {format_value(wrapper)}"
        )
    return {name: kwargs} if kwargs else name
