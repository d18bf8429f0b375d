"""The arms that a manifest's `ablate` section defines."""

from typing import Any

from qablate.manifest.field_types import convert_to_mapping
from qablate.manifest.layers import iter_leaves

FULL_ARM = "Full"


def format_ablation_arm(component: str) -> str:
    """Return the name of the arm that lacks `component`."""
    return f"w/o {component}"


def normalize_ablate(ablate: Any) -> Any:
    """Convert `ablate` to a mapping by component. A bare name is a switch to set to false."""
    if not isinstance(ablate, list | str):
        return ablate
    return {name: entry or {name: False} for name, entry in convert_to_mapping(ablate).items()}


def is_ablated_setting(ablate: dict[str, dict[str, Any]], arm: str, env: str, setting: str) -> bool:
    """Return whether the dotted key `setting` overlaps what `ablate` sets for `arm` on `env`."""
    entry = next((e for name, e in ablate.items() if format_ablation_arm(name) == arm), {})
    keys = (key[2:] if key[:2] == ("per_env", env) else key for key, _ in iter_leaves(entry))
    parts = tuple(setting.split("."))
    return any(key and key[: len(parts)] == parts[: len(key)] for key in keys)
