"""Checks that a trained policy can be evaluated in each of an environment's `eval_variants`."""

from contextlib import closing

from qablate.envs.adapters.instances import Wrapper
from qablate.envs.adapters.running_statistics import GymnasiumEnv, get_undeclared_statistics
from qablate.envs.task_comparison import describe_statistics_difference, describe_task_difference
from qablate.errors import InputError, SettingError
from qablate.experiments.plugins import get_eval_variant, make_environment
from qablate.manifest.schema import Environment
from qablate.task import State, Task


def validate_eval_variant(env: Environment, name: str, task: Task) -> None:
    """Raise SettingError unless a policy for `task`, which is that of `env`, fits the variant."""
    variant, key = get_eval_variant(env, name), f"eval_variants.{name}"
    try:
        with closing(make_environment(variant, 1)) as batched_env:
            batched_env.validate()
    except InputError as error:
        raise SettingError(key, str(error)) from error
    if difference := describe_task_difference(task, batched_env.task):
        message = f"the spaces may differ from those of training only in bounds, but {difference}"
        raise SettingError(key, message)
    if batched_env.independent_episodes or not (statistics := _read_initial_statistics(variant)):
        return
    if difference := describe_statistics_difference(_read_initial_statistics(env), statistics):
        raise SettingError(
            key,
            f"{difference}, and evaluation would overwrite it with the value of training. Set "
            "running_statistics on that class to the names of the attributes to copy from "
            "training, or to () for none",
        )


def _read_initial_statistics(env: Environment) -> State:
    """Return the undeclared statistics of a new instance, before its first reset."""
    statistics: State = {}

    def record_statistics(instance: GymnasiumEnv) -> GymnasiumEnv:
        statistics.update(get_undeclared_statistics(instance))
        return instance

    make_environment(env, 1, outer_wrappers=[Wrapper(__name__, record_statistics, {})]).close()
    return statistics
