"""The base class of all settings that a manifest configures."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable pydantic model that rejects unknown keys, infinity and NaN.

    Subclass it for the `settings_type` of an agent or probe. Its fields are the keys that a
    manifest may set, and they are validated before training. `qablate.merge_rules` declares how
    they merge across the layers of a manifest.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
