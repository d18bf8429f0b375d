"""The schema of a manifest's `tune` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from qablate.manifest.field_types import Count, Name, Seed, Seeds, validate_unique
from qablate.merge_rules import ExclusiveFields
from qablate.settings import Settings


def _validate_unique_values(values: list[Any]) -> list[Any]:
    validate_unique(map(repr, values), "value")
    return values


class Range(Settings):
    """An interval of the search space, on a log or linear scale."""

    log: tuple[float, float] | None = None
    linear: tuple[float, float] | None = None
    points: Annotated[Count, Field(ge=2, le=1000)] | None = None
    integer: bool = False

    @model_validator(mode="after")
    def _validate_endpoints(self) -> Self:
        ExclusiveFields(("log", "linear")).validate(self)
        low, high = self.bounds
        if low >= high:
            raise ValueError(f"a range must have low < high, got [{low}, {high}]")
        if self.log and low <= 0:
            raise ValueError(f"a log range must have low > 0, got [{low}, {high}]")
        if self.integer and (low % 1 or high % 1):
            raise ValueError(f"an integer range must have integer bounds, got [{low}, {high}]")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return self.log or self.linear or (0, 0)


SearchValues = Annotated[
    Annotated[
        list[Any], Field(min_length=1), AfterValidator(_validate_unique_values), Tag("a list")
    ]
    | Annotated[Range, Tag("a range")],
    Discriminator(lambda values: "a range" if isinstance(values, dict | Range) else "a list"),
]


class Tuning(Settings):
    """The `tune` section: the search space, strategy and objective."""

    metric: Name = "eval_auc"
    goal: Literal["max", "min"] | None = None
    seeds: Seeds = list(range(1000, 1005))
    finalists: Annotated[Count, Field(le=100)] = 3
    finalist_seeds: Seeds | None = None
    search: Literal["grid", "random"] = "random"
    search_seed: Seed = 0
    trials: Annotated[Count, Field(le=5_000)] | None = None
    space: dict[Name, SearchValues] = {}
    arms: dict[Name, dict[Name, SearchValues | None]] = {}

    @model_validator(mode="after")
    def _validate_trial_count(self) -> Self:
        if self.search == "random" and not self.trials:
            raise ValueError("trials is required with search: random; set it, or use search: grid")
        if shared_seeds := set(self.seeds).intersection(self.finalist_seeds or ()):
            raise ValueError(
                f"seeds and finalist_seeds must be disjoint, but both have {min(shared_seeds)}"
            )
        return self
