"""Parses the `expect` and `metric` expressions of a claim, independently of any study."""

import fnmatch
import glob
import math
import re
from dataclasses import dataclass

from qablate.errors import InputError

MAX_EXPRESSION_LENGTH = 1000

_NUMBER = r"[+-]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_QUOTED_NAME = re.compile(r"`((?:[^`]|``)+)`")
_RELATION = re.compile(r"<=|>=|==|[<>~]")
_PUBLISHED = re.compile(
    rf"published\(\s*(?:mean\s*=\s*)?({_NUMBER})\s*,\s*(?:sd\s*=\s*)?({_NUMBER})\s*,"
    r"\s*(?:n\s*=\s*)?(\d+)\s*\)"
)
_CURVE_MEAN = re.compile(rf"mean\(([^,]+),\s*(step|episode)\s*<=\s*({_NUMBER})\s*\)")
_WHOLE_CURVE_MEAN = re.compile(r"mean\(([^,<>]+)\)")
_TIME_TO_THRESHOLD = re.compile(rf"(step|episode)s_to\(([^<>]+)(>=|<=)\s*({_NUMBER})\s*\)")
_EXPECTED_FORMS = (
    "expected A > B, A < 0.9, A ~ B, effect(factor) > 0, interaction(f, g) > 0 or every A < 1e-6,"
    " with backticks around a name that contains <, > or ~"
)


@dataclass(frozen=True)
class Published:
    """A published score: the mean and sample standard deviation of `run_count` runs."""

    mean: float
    std: float
    run_count: int


@dataclass(frozen=True)
class Term:
    """A factor in an effect or an interaction."""

    factor: str
    logarithmic: bool = False

    def __str__(self) -> str:
        return f"log({self.factor})" if self.logarithmic else self.factor


@dataclass(frozen=True)
class Expectation:
    """A parsed `expect`: `subject relation reference`, for each single run if `every`."""

    subject: str | tuple[Term, ...]  # an arm, an effect's one term, or an interaction's two
    relation: str
    reference: str | float | Published  # an arm, a threshold or a published score
    every: bool = False
    patterns: tuple[str, ...] = ()  # "subject" or "reference", if it has a `*` outside backticks


@dataclass(frozen=True)
class Column:
    """A column of runs.csv."""

    column: str


@dataclass(frozen=True)
class CurveMean:
    """The mean of a column of curves.csv over the points with `axis` <= `limit`.

    An infinite `limit` gives the unweighted mean of all points, as for eval_auc.
    """

    column: str
    axis: str
    limit: float


@dataclass(frozen=True)
class TimeToThreshold:
    """The first step or episode at which a column of curves.csv reaches `threshold`."""

    column: str
    axis: str
    rising: bool
    threshold: float


type Metric = Column | CurveMean | TimeToThreshold


def normalize_column_name(name: str) -> str:
    """Casefold `name` and replace each sequence of whitespace with an underscore."""
    return "_".join(name.casefold().split())


def parse_metric(text: str) -> Metric:
    """Parse a column name, `mean(...)`, `steps_to(...)` or `episodes_to(...)`."""
    _validate_length(text)
    text = text.strip()
    if match := _CURVE_MEAN.fullmatch(text):
        column, axis, limit = match.groups()
        return CurveMean(_parse_column(column), axis, _parse_number(limit))
    if match := _WHOLE_CURVE_MEAN.fullmatch(text):
        return CurveMean(_parse_column(match[1]), "step", math.inf)
    if match := _TIME_TO_THRESHOLD.fullmatch(text):
        axis, column, relation, threshold = match.groups()
        return TimeToThreshold(
            _parse_column(column), axis, relation == ">=", _parse_number(threshold)
        )
    if text.startswith(("mean(", "steps_to(", "episodes_to(")):
        raise InputError(
            f"cannot parse {text!r}; expected mean(eval_return), mean(eval_return, step <= 20000)"
            " or steps_to(eval_return >= 475)"
        )
    return Column(_parse_column(text))


def parse_expectation(text: str) -> Expectation:
    """Parse one of the forms in `_EXPECTED_FORMS`."""
    _validate_length(text)
    text = text.strip()
    relations = list(_RELATION.finditer(_mask_quoted_names(text)))
    if len(relations) != 1:
        raise InputError(f"cannot parse {text!r}; {_EXPECTED_FORMS}")
    relation = relations[0][0]
    left, right = text[: relations[0].start()].strip(), text[relations[0].end() :].strip()
    if not left or not right:
        raise InputError(f"{text!r} lacks an operand of {relation}; {_EXPECTED_FORMS}")
    reference = _parse_reference(right)
    operands = {"subject": left, "reference": right}
    patterns = tuple(role for role, name in operands.items() if "*" in _mask_quoted_names(name))
    if every := re.fullmatch(r"every\s+(.+)", left):
        if relation == "~" or not isinstance(reference, float):
            raise InputError(
                f"`every` must compare an arm with a number by <, <=, >, >= or ==, got {text!r}"
            )
        return Expectation(_parse_name(every[1]), relation, reference, True, patterns)
    if relation not in ("<", ">", "~"):
        raise InputError(f"without `every`, the relation must be <, > or ~, got {relation}")
    subject = _parse_subject(left)
    if isinstance(subject, tuple) and not isinstance(reference, float):
        raise InputError(f"{left} must be compared with a number, got {right!r}")
    return Expectation(subject, relation, reference, patterns=patterns)


def match_pattern(pattern: str, name: str) -> bool:
    """Return whether `name` matches `pattern`, in which only `*` is special."""
    return fnmatch.fnmatchcase(name, "*".join(map(glob.escape, pattern.split("*"))))


def _parse_subject(text: str) -> str | tuple[Term, ...]:
    if re.fullmatch(_NUMBER, text):
        raise InputError(
            f"the left operand must be an arm, got the number {text}; put a threshold on the"
            f" right, or write `{text}` for an arm of that name"
        )
    call = re.fullmatch(r"(effect|interaction)\((.*)\)", text)
    if not call:
        return _parse_name(text)
    commas = [match.start() for match in re.finditer(",", _mask_quoted_names(call[2]))]
    spans = zip([-1, *commas], [*commas, None], strict=True)
    terms = tuple(_parse_term(call[2][start + 1 : end].strip()) for start, end in spans)
    expected_count = 1 if call[1] == "effect" else 2
    if len(terms) != expected_count or len({term.factor for term in terms}) != expected_count:
        raise InputError(
            f"effect() takes one factor and interaction() two different factors, got {text!r}"
        )
    return terms


def _parse_term(text: str) -> Term:
    logarithm = re.fullmatch(r"log\((.*)\)", text)
    return (
        Term(_parse_name(logarithm[1]), logarithmic=True) if logarithm else Term(_parse_name(text))
    )


def _parse_reference(text: str) -> str | float | Published:
    if re.fullmatch(_NUMBER, text):
        return _parse_number(text)
    if not text.startswith("published("):
        return _parse_name(text)
    match = _PUBLISHED.fullmatch(text)
    if not match or _parse_number(match[2]) < 0 or int(match[3]) < 2:
        raise InputError(
            f"cannot parse {text!r}; expected published(mean=0.93, sd=0.05, n=5),"
            " with sd >= 0 and n >= 2"
        )
    return Published(_parse_number(match[1]), _parse_number(match[2]), int(match[3]))


def _parse_column(text: str) -> str:
    return normalize_column_name(_parse_name(text))


def _parse_name(text: str) -> str:
    quoted = _QUOTED_NAME.fullmatch(text.strip())
    return quoted[1].replace("``", "`") if quoted else text.strip()


def _mask_quoted_names(text: str) -> str:
    """Replace each quoted name with as many underscores, so that it is not parsed as syntax."""
    return _QUOTED_NAME.sub(lambda match: "_" * len(match[0]), text)


def _parse_number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise InputError(f"expected a finite number, got {text}")
    return value


def _validate_length(text: str) -> None:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(
            f"must have at most {MAX_EXPRESSION_LENGTH:,} characters, got {len(text):,}"
        )
