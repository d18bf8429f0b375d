"""Checks that an agent can act on its task."""

from typing import Any

from qablate.agents.base import Agent
from qablate.errors import SettingError
from qablate.task import Task


def validate_mask_support(kind: str, agent_type: type[Agent[Any]], task: Task) -> None:
    if task.has_action_mask and not agent_type.supports_action_masks:
        raise SettingError(
            "kind",
            f"{kind} does not set supports_action_masks, but the environment has an action mask; "
            "accept the masks in the agent, or set action_mask: false to ignore them",
        )
