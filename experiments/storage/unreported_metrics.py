"""Finds the metrics that an environment may never have reported.

Planning accepts a key that the environment's source stores, although a wrapper or an argument can
suppress it. Its `sum` is then 0, like that of a rare event that did not occur.
"""

from collections.abc import Iterator

from qablate.experiments.storage.tables import FinishedRuns
from qablate.result_format import list_env_columns


def describe_unreported_metrics(finished_runs: FinishedRuns) -> Iterator[str]:
    """Yield a warning for each metric and environment whose cells are all 0 or empty."""
    has_values: dict[tuple[str, str], bool] = {}
    for run, result in finished_runs:
        env = run.condition.setup.env
        for column in list_env_columns(env.metrics, env.eval_variants):
            key = run.condition.env, column.base_column
            if column.base_column in env.metrics and result.final["status"] == "done":
                cells = [result.final.get(column.name), *result.curve.get(column.name, ())]
                # Results that were recovered from the tables have text cells.
                has_values[key] = has_values.get(key) or any(abs(float(c or 0)) > 0 for c in cells)
    for (env_name, metric), has_value in has_values.items():
        if not has_value:
            yield (
                f"Warning: {metric} is 0 or empty in every evaluation on {env_name}; check that "
                f"step() reports info[{metric!r}] with these kwargs and wrappers."
            )
