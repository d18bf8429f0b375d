"""Names of inputs that stay valid when a project moves, such as `file {maze}/levels/1.txt`.

A path is stored relative to an anchor: `{package}` for the directory of a user's top-level module,
`$NAME` for an environment variable that holds a path, `.` for the working directory, `~` for the
home directory, or nothing for the file system's root.
"""

# Paths are str, not Path: any text must be accepted, and normalized without resolving symlinks.
# ruff: noqa: PTH111, PTH118

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import cast, get_args

from qablate.experiments.inputs.digests import Input, InputKind


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip(os.sep) + os.sep)


@dataclass(frozen=True)
class Anchors:
    working_directory: str
    package_directories: Mapping[str, str]

    def format_name(
        self,
        item: Input,
        is_relative: bool,
        variable_names: Collection[str],
        absolute_paths: Collection[str],
    ) -> str:
        """Return the name of `item`.

        Args:
            item: The input to name.
            is_relative: Whether the code accessed it by a relative path.
            variable_names: The environment variables that the code read.
            absolute_paths: The absolute paths in the code's settings and string literals.
        """
        if item.kind == "variable":
            return f"variable {item.target}"
        path, home = item.target, os.path.expanduser("~")
        candidates = [f"${name}" for name in sorted(variable_names) if os.environ.get(name)]
        anchor = next((a for a in candidates if is_within(path, self._resolve_anchor(a))), None)
        if anchor is None and is_relative:
            anchor = "."
        if anchor is None and not any(is_within(path, prefix) for prefix in absolute_paths):
            anchor = self._find_nearest_anchor(path, home)
        if anchor is None and is_within(path, home):
            anchor = "~"
        if anchor is None:
            return f"{item.kind} {path}"
        relative_path = os.path.relpath(path, self._resolve_anchor(anchor))
        return f"{item.kind} {anchor}" + ("" if relative_path == "." else f"/{relative_path}")

    def parse_name(self, name: str) -> Input | None:
        """Invert `format_name`. Return None if `name` is malformed or its anchor is undefined."""
        kind, _, target = name.partition(" ")
        if kind not in get_args(InputKind.__value__):
            return None
        if kind != "variable":
            anchor, _, relative_path = target.partition("/")
            try:
                target = os.path.normpath(os.path.join(self._resolve_anchor(anchor), relative_path))
            except KeyError:
                return None
        return Input(cast(InputKind, kind), target)

    def _find_nearest_anchor(self, path: str, home: str) -> str | None:
        """Return the anchor with the longest common path, unless that path contains `home`."""
        packages = [f"{{{package}}}" for package in sorted(self.package_directories)]
        common = {a: os.path.commonpath([path, self._resolve_anchor(a)]) for a in packages}
        if is_within(path, self.working_directory):
            common["."] = self.working_directory
        related = [anchor for anchor in common if not is_within(home, common[anchor])]
        return max(related, key=lambda anchor: len(common[anchor]), default=None)

    def _resolve_anchor(self, anchor: str) -> str:
        if anchor.startswith("{"):
            return self.package_directories[anchor.strip("{}")]
        path = os.environ[anchor[1:]] if anchor.startswith("$") else anchor or os.sep
        return os.path.normpath(os.path.join(self.working_directory, os.path.expanduser(path)))
