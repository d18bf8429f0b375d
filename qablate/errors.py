"""The exceptions that qablate raises to its users, and suggestions for misspelled names."""

import difflib
from collections.abc import Iterable

_MAX_LISTED_NAMES = 40


class InputError(Exception):
    """Invalid input. The message names the cause and the fix; commands exit with status 2."""


class SettingError(InputError):
    """A setting that is invalid for its task. Raise it from an agent's `check` method.

    qablate prefixes the message with the setting's file and line in the manifest.

    Args:
        key: The dotted name of the setting, such as "epsilon.end".
        problem: The message, which should state the expected and the received value.
    """

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.message = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


class RunsFailed(Exception):
    """Some runs failed. The other runs' results are complete; commands exit with status 1."""


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a hint that names the closest match in `known_names`, or else lists them."""
    names = list(known_names)
    if not names:
        return "there are none to choose from"
    names_by_casefold = {name.casefold(): name for name in names}
    if matches := difflib.get_close_matches(unknown_name.casefold(), names_by_casefold, n=1):
        return f"did you mean {names_by_casefold[matches[0]]}?"
    return f"choose from {', '.join(names[:_MAX_LISTED_NAMES])}"
