"""Computes the `Lineage` of a condition: what `evaluate` and a larger budget may change."""

from collections.abc import Callable, Set
from typing import Any

from qablate.experiments import plugins
from qablate.experiments.inputs.fingerprint import (
    compute_settings_digest,
    find_modules,
    find_referenced_modules,
)
from qablate.experiments.plan import CodeFingerprint, Condition, Lineage, SharedRunConfig
from qablate.experiments.storage.training_settings import (
    flatten_training_settings,
    select_unscheduled_settings,
)
from qablate.result_format import list_env_columns


def compute_lineage(
    condition: Condition,
    run_config: SharedRunConfig,
    training_modules: Set[str],
    resolved_settings: Any,
    fingerprint_modules: Callable[[frozenset[str]], CodeFingerprint],
) -> Lineage:
    """Return the lineage of `condition`.

    Args:
        training_modules: The roots of `condition.code` without those that only probes need.
        resolved_settings: `EnvInfo.resolved_settings`.
        fingerprint_modules: A cached `fingerprint_code`.
    """
    setup, env = condition.setup, condition.setup.env
    settings = flatten_training_settings(setup, run_config.evaluation, condition.settings)
    training_code = fingerprint_modules(frozenset(training_modules)).digest

    column_settings, column_code = {}, {}
    for column in list_env_columns(env.metrics, env.eval_variants):
        kwargs = env.eval_variants.get(column.variant or "")
        definition = [env.metrics.get(column.base_column), kwargs]
        column_settings[column.name] = compute_settings_digest(definition)
        modules = frozenset(training_modules | find_referenced_modules(kwargs))
        column_code[column.name] = fingerprint_modules(modules).digest
    for name, probe_settings in run_config.probes.items():
        probe_type = plugins.load_probe_type(name)
        modules = frozenset(find_modules([probe_type]) | find_referenced_modules(probe_settings))
        probe_code = fingerprint_modules(modules).digest
        digest = compute_settings_digest([name, probe_settings])
        column_settings |= dict.fromkeys(probe_type.columns, digest)
        column_code |= dict.fromkeys(probe_type.columns, probe_code)

    shared = [resolved_settings, run_config.mode]
    unscheduled_settings = [
        select_unscheduled_settings(settings),
        [setup.budget.unit, run_config.evaluation.episodes],
        [column_settings, condition.code.digest],
    ]
    return Lineage(
        training_settings=settings,
        training_fingerprint=compute_settings_digest([settings, training_code, shared]),
        continuation_fingerprint=compute_settings_digest([unscheduled_settings, shared]),
        column_settings=column_settings,
        column_code=column_code,
    )
