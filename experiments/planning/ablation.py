"""Checks that each entry of `ablate` changes the full arm, once the defaults are filled in."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from qablate.experiments.plugins import dump_settings, load_agent_type, parse_agent_settings
from qablate.manifest.ablation import FULL_ARM
from qablate.manifest.arms import Setup
from qablate.manifest.layers import NON_AGENT_KEYS, merge_layers
from qablate.manifest.loader import Manifest
from qablate.manifest.schema import Environment


def validate_ablations(manifest: Manifest) -> None:
    """Raise InputError if an arm of `ablate` equals the full arm on every environment."""
    setups = {arm.name: arm.setups.values() for arm in manifest.arms}
    for component, arm in manifest.ablation_arms.items():
        if list(map(_resolve_untuned, setups[arm])) == list(
            map(_resolve_untuned, setups[FULL_ARM])
        ):
            raise manifest.source.create_error(
                ("ablate", component),
                f"changes nothing: with the defaults filled in, {FULL_ARM} already has "
                f"{manifest.document.ablate[component]}; enable the component under agent",
            )


def _resolve_untuned(setup: Setup) -> list[Any]:
    """Return the effective settings without `tuned`, which differs between any two arms."""
    settings = merge_layers([layer for layer in setup.layers if layer.key[0] != "tuned"])
    agent = {name: value for name, value in settings.items() if name not in NON_AGENT_KEYS}
    agent_type = load_agent_type(agent["kind"])
    with suppress(ValidationError):  # `tuned` may supply a required setting
        agent = dump_settings(parse_agent_settings(agent))
    return [agent_type, agent, Environment.model_validate(settings["env"]), settings["budget"]]
