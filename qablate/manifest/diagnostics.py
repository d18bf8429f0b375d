"""Error messages that name the file, line and key of an invalid manifest value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from qablate.errors import InputError, SettingError, suggest_name

type KeyPath = tuple[str, ...]

_MAX_VALUE_CHARACTERS = 60


@dataclass(frozen=True)
class SourceMap:
    """The source location of each key of a document.

    Attributes:
        path: The file that the document was read from.
        line_numbers: The line of each key in that file.
        override_origins: For each overridden key, the profile or flag that set it.
        aliases: For each generated key, the user's key that errors are reported under.
    """

    path: Path
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)
    override_origins: dict[KeyPath, str] = field(default_factory=dict)
    aliases: dict[KeyPath, KeyPath] = field(default_factory=dict)

    def create_error(self, key: KeyPath, message: str) -> InputError:
        """Return an InputError whose `message` is prefixed with the location and name of `key`."""
        if prefix := next((p for p in _iter_prefixes(key) if p in self.aliases), ()):
            key = (*self.aliases[prefix], *key[len(prefix) :])
        key_label = f"{'.'.join(key)}: " if key else ""
        return InputError(f"{self._format_location(key)}: {key_label}{message}")

    @contextmanager
    def add_error_location(
        self, key: KeyPath, find_setting_key: Callable[..., KeyPath] | None = None
    ) -> Iterator[None]:
        """Prefix an InputError raised in the block with the file, line and name of `key`.

        If `find_setting_key` is given, a SettingError is located at the key that it returns for
        the components of the error's dotted key.
        """
        try:
            yield
        except InputError as error:
            if find_setting_key and isinstance(error, SettingError):
                setting_key = find_setting_key(*error.key.split(".")) if error.key else key
                raise self.create_error(setting_key, error.message) from None
            raise self.create_error(key, str(error)) from None

    def _format_location(self, key: KeyPath) -> str:
        for prefix in _iter_prefixes(key):
            if prefix in self.override_origins:
                return f"{self.path} ({self.override_origins[prefix]})"
            if prefix in self.line_numbers:
                return f"{self.path}, line {self.line_numbers[prefix]}"
        return str(self.path)


def format_value(value: Any) -> str:
    """Return the truncated repr of a received value, for an error message."""
    text = repr(value)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}..."


def explain_validation_error(
    error: ValidationError, model: type[BaseModel], data: Any
) -> tuple[KeyPath, str]:
    """Return the key and message of the most specific error from validating `data` as `model`."""
    # A misspelled key also causes a "missing" error, and each member of a union adds its own.
    details = max(
        error.errors(),
        key=lambda e: (e["type"] == "extra_forbidden", len(e["loc"]), e["type"] == "value_error"),
    )
    key = _convert_to_key_path(details["loc"], data)
    match details["type"]:
        case "missing":
            return (*key, str(details["loc"][-1])), "is required"
        case "extra_forbidden":
            return key, f"unknown key; {suggest_name(key[-1], _list_sibling_fields(key, model))}"
        case "value_error":
            return key, details["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            requirement = "must be a mapping"
        case _:
            requirement = details["msg"].replace("Input should", "must")
    return key, f"{requirement}, got {format_value(details['input'])}"


def _iter_prefixes(key: KeyPath) -> Iterator[KeyPath]:
    """Yield the non-empty prefixes of `key`, longest first."""
    return (key[:length] for length in range(len(key), 0, -1))


def _convert_to_key_path(location: Sequence[str | int], data: Any) -> KeyPath:
    """Drop the components of `location` that pydantic adds for the members of a union."""
    key = []
    for component in location:
        if (isinstance(data, dict) and component in data) or (
            isinstance(data, list) and isinstance(component, int) and component < len(data)
        ):
            key.append(str(component))
            data = data[component]  # type: ignore[index]
    return tuple(key)


def _list_sibling_fields(key: KeyPath, model: type[BaseModel]) -> list[str]:
    for name in key[:-1]:
        if name in model.model_fields:
            model = _find_nested_model(model.model_fields[name].annotation) or model
    return list(model.model_fields)


def _find_nested_model(annotation: Any) -> type[BaseModel] | None:
    if type_arguments := getattr(annotation, "__args__", ()):
        return next(filter(None, map(_find_nested_model, type_arguments)), None)
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_model else None
