"""The settings that determine a run's training, in the form that result.json stores."""

from collections.abc import Iterator, Mapping
from typing import Any

from qablate.manifest.arms import Setup
from qablate.manifest.schema import Evaluation


def flatten_training_settings(
    setup: Setup, evaluation: Evaluation, agent_settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return values by dotted key, such as `agent.gamma`. `agent_settings` omits `kind`."""
    sections = {
        "agent": {"kind": setup.agent["kind"], **agent_settings},
        "env": setup.env.model_dump(mode="json", exclude={"metrics", "eval_variants"}),
        "budget": setup.budget.model_dump(),
        "evaluation": evaluation.model_dump(),
    }
    return flatten_sections(sections)


def flatten_sections(sections: Mapping[str, Mapping[str, Any]], prefix: str = "") -> dict[str, Any]:
    return {
        f"{prefix}{section}.{name}": value
        for section, values in sections.items()
        for name, value in values.items()
    }


def select_unscheduled_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Omit the budget and the evaluation from the result of `flatten_training_settings`."""
    return {key: value for key, value in settings.items() if key.startswith(("agent.", "env."))}


def find_changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Yield the keys with different values. A key that only one release has is skipped."""
    return (key for key in old if key in new and old[key] != new[key])
