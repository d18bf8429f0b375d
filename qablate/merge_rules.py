"""How settings merge across the layers of a manifest.

Manifests are read without importing agents or user code, so the rules are declared here, where
both the settings classes and the merger can import them. They match field names, and therefore
apply to users' settings classes too.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExclusiveFields:
    """Mutually exclusive fields. A layer that sets one of them drops the inherited others.

    Attributes:
        names: The mutually exclusive fields.
        sibling_names: The merger applies the rule only to mappings that have all of these keys.
        parent_name: If set, the merger applies the rule only to the mapping under this key.
    """

    names: tuple[str, ...]
    sibling_names: tuple[str, ...] = ()
    parent_name: str | None = None

    def validate(self, settings: object) -> None:
        """Raise ValueError unless exactly one of the fields of `settings` is not None."""
        values = {name: getattr(settings, name) for name in self.names}
        assignments = [f"{name}={value}" for name, value in values.items() if value is not None]
        if not assignments:
            raise ValueError(f"either {' or '.join(self.names)} is required, got neither")
        if len(assignments) > 1:
            raise ValueError(f"{' and '.join(assignments)} are mutually exclusive; set only one")


TARGET_UPDATE = ExclusiveFields(("tau", "target_every"))
SCHEDULE_LENGTH = ExclusiveFields(("steps", "episodes"), sibling_names=("start", "end"))
TARGET_INTERVAL = ExclusiveFields(("steps", "updates"), parent_name="target_every")
EVALUATION_SCHEDULE = ExclusiveFields(("points", "every"), parent_name="evaluation")
EXCLUSIVE_FIELDS = (TARGET_UPDATE, SCHEDULE_LENGTH, TARGET_INTERVAL, EVALUATION_SCHEDULE)

# A layer that changes the inherited value of a key drops the inherited settings that it lists.
DEPENDENT_SETTINGS = {"network": ("network_kwargs",), "policy": ("policy_kwargs",)}

# Schedules whose mapping replaces the inherited mapping, instead of merging with it key by key.
REPLACED_SCHEDULES = ("epsilon",)
