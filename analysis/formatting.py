"""Labels, numbers and captions shared by figures, tables and console output."""

import math
from collections.abc import Callable, Collection

from qablate.analysis.expressions import Column, CurveMean, Metric
from qablate.result_format import encode_filename

EFFECTS_CAPTION = (
    "A main effect is the change in the metric due to one factor, averaged over the other factors;"
    " an interaction is the change in one factor's effect due to another. Intervals are 95%"
    " (Student's t, paired if arms share seeds) and not corrected for multiple comparisons."
)

INTERIM_CAPTION = (
    " Each difference uses the seeds of the last analysis that includes all its arms, and its"
    " interval allows for early stopping."
)
CONTRIBUTIONS_CAPTION = (
    "A component's contribution is the mean of the full method minus its mean without that"
    " component. Intervals are 95% (Student's t, paired if arms share seeds) and not corrected for"
    " multiple comparisons."
)

_MIN_DISPLAYED_P_VALUE = 1e-4

# File names hash these labels. To reword one, move its current text to _FILENAME_LABELS.
_LABELS = {
    "step": "Environment steps",
    "episode": "Episodes",
    "eval_return": "Evaluation return",
    "eval_auc": "Mean of learning curve",
    "train_return": "Training return",
    "final_train_return": "Final training return",
    "success": "Success rate",
    "mean_q": "Mean Q",
    "leakage": "Leaked fraction of gradient",
    "leakage_size": "Leaked gradient",
    "leakage_sweep": "Change in Q from other actions' parameters",
    "order_flips": "Rate of action rank swaps",
    "false_gradient_angle": "Gradient error angle (degrees)",
    "q_estimate": "Estimated Q",
    "q_actual": "Monte Carlo return",
    "q_error": "RMS error of Q",
    "q_bias": "Bias of Q",
    "max_bias": "Bias of max Q",
}
_FILENAME_LABELS = {
    "leakage": "Leaked share of gradient",
    "leakage_sweep": "Swing of Q by a foreign parameter",
    "order_flips": "Share of orders flipped",
    "false_gradient_angle": "Turn of the gradient (degrees)",
    "q_actual": "Earned return",
}


def format_column_label(column: str) -> str:
    return _LABELS.get(column) or capitalize(column.replace("_", " "))


def format_metric_label(
    metric: Metric, get_label: Callable[[str], str] = format_column_label
) -> str:
    """Return the label of `metric`, in which `get_label` names its column."""
    label = get_label(metric.column)
    if isinstance(metric, Column):  # in runs.csv, eval_return is the final evaluation
        return label.replace(_LABELS["eval_return"], "Final return")
    if isinstance(metric, CurveMean) and math.isinf(metric.limit):
        return f"{label}, mean of curve"
    if isinstance(metric, CurveMean):
        return f"{label}, mean to {metric.axis} {metric.limit:,.0f}"
    verb = "reaches" if metric.rising else "falls to"
    return f"{metric.axis.title()}s until {decapitalize(label)} {verb} {metric.threshold:g}"


def format_metric_filename(metric: Metric) -> str:
    """Return the part of a file name that identifies `metric`. No option changes it."""
    if isinstance(metric, Column):
        return encode_filename(metric.column)
    label = _FILENAME_LABELS.get(metric.column) or format_column_label(metric.column)
    return encode_filename(format_metric_label(metric, lambda _: label).lower())


def capitalize(text: str) -> str:
    """Uppercase the first letter of `text`, and keep the case of the others."""
    return text[:1].upper() + text[1:]


def decapitalize(label: str) -> str:
    """Lowercase the first letter of `label`, unless it starts an acronym or a proper name."""
    is_common_word = label.partition(" ")[0][1:].islower() and not label.startswith("Monte Carlo")
    return label[:1].lower() + label[1:] if is_common_word else label


def format_number(value: float, uncertainty: float = math.nan) -> str:
    """Round `value` at the second significant digit of `uncertainty`.

    Without a positive, finite `uncertainty`, keep three significant digits. A non-finite `value`
    gives an empty string.
    """
    if not math.isfinite(value):
        return ""
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(value)))
    has_uncertainty = 0 < uncertainty < math.inf
    decimals = 1 - math.floor(math.log10(uncertainty)) if has_uncertainty else 2 - exponent
    decimals = max(0, min(decimals, 5 - exponent))
    if decimals > 6 or exponent > 8:
        return f"{value:.3g}"
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"  # adding 0.0 turns -0.0 into 0.0


def format_estimate(estimate: float, low: float, high: float) -> str:
    """Return `estimate [low, high]`, with a precision set by the width of the interval."""
    if not high > low or math.isnan(estimate):
        return format_number(estimate)
    distances = [abs(end - estimate) for end in (low, high) if math.isfinite(end)]
    half_width = (high - low) / 2 if len(distances) == 2 else max(distances, default=math.nan)
    ends = [format_number(end, half_width) or "unbounded" for end in (low, high)]
    interval = ", ".join(ends) if distances else "unbounded"
    return f"{format_number(estimate, half_width)} [{interval}]"


def format_p_value(p: float) -> str:
    """Return `0.012` or `<0.0001`, or an empty string for NaN."""
    if math.isnan(p):
        return ""
    return f"<{_MIN_DISPLAYED_P_VALUE}" if p < _MIN_DISPLAYED_P_VALUE else f"{p:.2g}"


def format_p_equation(p: float) -> str:
    """Return `p = 0.012` or `p < 0.0001`."""
    text = format_p_value(p)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def format_count(count: int, noun: str) -> str:
    """Return `1 run` or `1,200 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def append_run_count(name: str, run_count: int | str) -> str:
    """Return `name (n = 10)`, with no-break spaces inside the parentheses."""
    return name + " " + f"(n = {run_count})".replace(" ", "\N{NO-BREAK SPACE}")


def format_range(counts: Collection[int]) -> str:
    """Return `10` if all `counts` are equal, else their range as `8 to 10`."""
    return f"{min(counts)}" if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
