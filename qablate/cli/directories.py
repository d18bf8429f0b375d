"""The DIR... argument of the commands that process several result directories."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from qablate.errors import InputError

Directories = Annotated[
    list[Path],
    typer.Argument(metavar="DIR...", help="Result directories, or directories that contain them."),
]


def expand_directories(directories: list[Path]) -> list[Path]:
    """Return the result directories in or under `directories`, without duplicates."""
    from qablate.analysis.data.study import find_result_directories

    paths = (path for directory in directories for path in find_result_directories(directory))
    return list({path.resolve(): path for path in paths}.values())


def map_directories[Result](
    function: Callable[[Path], Result], directories: list[Path]
) -> list[Result]:
    """Call `function` on every directory, then raise one InputError for all that were invalid."""
    results, messages = [], []
    for directory in directories:
        try:
            results.append(function(directory))
        except InputError as error:
            messages.append(str(error))
    if messages:
        raise InputError("\n".join(messages))
    return results
