"""The `figures` section of a manifest, whose keys are also the keyword arguments of `plot`."""

import math
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from qablate.errors import suggest_name
from qablate.manifest.diagnostics import format_value
from qablate.result_format import encode_filename
from qablate.settings import Settings

LEGEND_LOCATIONS = (
    *("best", "upper left", "upper center", "upper right", "center left", "center right"),
    *("lower left", "lower center", "lower right"),
)


def _convert_text(text: Any) -> Any:
    """Accept a number as text, since YAML parses the name 0.99 as a float."""
    return str(text) if type(text) in (int, float) else text


def _validate_text(text: str) -> str:
    if len(text) > 200 or re.search(r"[\x00-\x09\x0b-\x1f\x7f]", text):
        raise ValueError(
            f"must have at most 200 characters and no control character, got {format_value(text)}"
        )
    return text


def _convert_color(color: Any) -> str:
    from matplotlib import colors  # slow to import, and most manifests set no color

    if isinstance(color, str | list | tuple) and colors.is_color_like(color):
        return color if isinstance(color, str) else colors.to_hex(tuple(color))
    if color is None:
        hint = 'YAML reads # as a comment, so quote a hex code: "#0072B2"'
    elif re.fullmatch(r"[0-9a-fA-F]{6}", str(color)):
        hint = f'did you mean "#{color}"?'
    else:
        hint = suggest_name(str(color), [*colors.TABLEAU_COLORS, *colors.CSS4_COLORS])
    raise ValueError(f"must be a matplotlib color, got {format_value(color)}; {hint}")


def _convert_limits(limits: Any) -> dict[str, list[float | None]] | list[float | None]:
    if isinstance(limits, dict):
        return {str(env): _convert_range(pair) for env, pair in limits.items()}
    return _convert_range(limits)


def _convert_range(pair: Any) -> list[float | None]:
    try:
        low, high = (None if end is None else float(end) for end in pair)
    except TypeError, ValueError, OverflowError:
        low = high = math.nan
    is_finite = all(end is None or abs(end) < 1e100 for end in (low, high))
    is_ordered = low is None or high is None or low < high
    if isinstance(pair, str) or not (is_finite and is_ordered):
        raise ValueError(
            "must be [low, high] with low < high, each a finite number or null,"
            f" got {format_value(pair)}"
        )
    return [low, high]


def _validate_legend(legend: Any) -> Any:
    if not (legend is None or isinstance(legend, bool) or legend in LEGEND_LOCATIONS):
        raise ValueError(
            f"must be true, false or a location, got {format_value(legend)};"
            f" {suggest_name(str(legend), LEGEND_LOCATIONS)}"
        )
    return legend


Text = Annotated[str, BeforeValidator(_convert_text), AfterValidator(_validate_text)]
type Range = list[float | None]  # [low, high], with None for an open end
Limits = Annotated[Range | dict[str, Range], BeforeValidator(_convert_limits)]


class AxesOptions(Settings):
    """The text, limits and legend of one figure. None keeps the default."""

    title: Text | None = None  # "" removes the titles of all panels
    xlabel: Text | None = None
    ylabel: Text | None = None
    xlim: Limits | None = None  # a mapping has the limits of each environment
    ylim: Limits | None = None
    legend: Annotated[bool | str | None, BeforeValidator(_validate_legend)] = None

    @model_serializer(mode="wrap")
    def _omit_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {
            key: value for key, value in serialize(self).items() if value != fields[key].default
        }

    def merge(self, other: AxesOptions, exclude: Iterable[str] = ()) -> Self:
        """Return a copy with the values that `other` sets. Mappings are merged by key."""
        updates = {}
        for key in other.model_fields_set.intersection(type(self).model_fields).difference(exclude):
            current, value = getattr(self, key), getattr(other, key)
            if isinstance(current, dict) and isinstance(value, dict):
                updates[key] = current | value
            elif value is not None:
                updates[key] = value
        return self.model_copy(update=updates)


class FigureOptions(AxesOptions):
    """How figures and tables present a study. No option affects training or a verdict."""

    names: dict[Text, Text] = {}  # the display name of an arm or environment
    order: list[Text] = []  # these arms come first
    colors: dict[Text, Annotated[str, BeforeValidator(_convert_color)]] = {}  # by arm
    labels: dict[Text, Text] = {}  # by column or factor
    bounds: dict[Text, Limits] = {}  # by column: the lowest and highest possible value
    goals: dict[Text, Literal["max", "min"]] = {}  # by column
    reference: Text | None = None  # tables show each arm's difference from this arm
    statistic: Literal["mean", "median", "iqm"] = "mean"  # of learning curves
    action_names: dict[Text, Annotated[list[Text], Field(min_length=1)]] = {}  # by environment
    per_figure: dict[Text, AxesOptions] = {}  # by the start of the file name

    def remove_names(self, names: Collection[str]) -> FigureOptions:
        """Return a copy without the entries for `names`: arms, environments or columns."""

        def filter_keys(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return {key: item for key, item in value.items() if key not in names}

        def filter_section(section: dict[str, Any]) -> dict[str, Any]:
            return {key: filter_keys(value) for key, value in section.items()}

        data = filter_section(self.model_dump())
        data["order"] = [arm for arm in self.order if arm not in names]
        data["reference"] = None if self.reference in names else self.reference
        data["bounds"] = filter_section(data.get("bounds", {}))
        data["per_figure"] = {
            prefix: filter_section(section.model_dump())
            for prefix, section in self.per_figure.items()
            if not any(f"-{encode_filename(name)}-" in f"{prefix}-" for name in names)
        }
        return FigureOptions(**data)
