"""Writes the agents' defaults into a manifest, so that a later release reads the same settings."""

import functools
import operator
from collections import defaultdict
from typing import Any

from pydantic import ValidationError

from qablate.experiments.plan import Condition
from qablate.experiments.plugins import dump_settings, parse_agent_settings
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.layers import NON_AGENT_KEYS, merge_layers
from qablate.manifest.loader import Manifest


def dump_with_defaults(manifest: Manifest, conditions: list[Condition]) -> dict[str, Any]:
    """Return the manifest's document, with each agent's defaults in the section that sets `kind`.

    A default is omitted if adding it would change the settings of any condition.
    """
    document = manifest.document.model_dump(exclude={"profiles"}, exclude_none=True)
    conditions_by_key = defaultdict(list)
    for condition in conditions:
        conditions_by_key[condition.setup.find_key("kind")[:-1]].append(condition)
    conditions_by_key.pop(("factors",), None)  # a factor's level is one value, not a section
    for key, section_conditions in conditions_by_key.items():
        section = functools.reduce(operator.getitem, key, document)
        defaults = {
            name: value
            for condition in section_conditions
            for name, value in condition.settings.items()
            if (name not in condition.setup.agent and name not in section)
            or isinstance(section.get(name), dict)
        }
        # Try all the defaults at once, and then one at a time.
        for additions in (defaults, *({name: value} for name, value in defaults.items())):
            candidate = section | additions
            if candidate != section and all(
                _preserves_settings(condition, key, candidate) for condition in conditions
            ):
                section |= additions
    return document


def _preserves_settings(condition: Condition, key: KeyPath, section: dict[str, Any]) -> bool:
    """Return whether `condition.settings` is unchanged if the manifest has `section` at `key`."""
    section = {name: value for name, value in section.items() if name != "per_env"}
    layers = [
        layer._replace(value=section) if layer.key == key else layer
        for layer in condition.setup.layers
    ]
    merged = merge_layers(layers)
    agent = {name: value for name, value in merged.items() if name not in NON_AGENT_KEYS}
    try:
        return dump_settings(parse_agent_settings(agent)) == condition.settings
    except ValidationError:
        return False
