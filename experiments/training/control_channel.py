"""Progress reports from a worker and requests from the parent, exchanged as small files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

Request = Literal["stop", "split"]
"""Both request a checkpoint and a pause. A worker may decline "split", which only saves time."""


@dataclass(frozen=True)
class ControlChannel:
    """The channel of one stack. Progress is in `path`, and each request is an empty sibling."""

    path: Path

    def write_progress(self, progress: list[float]) -> None:
        temp_path = self.path.with_suffix(".tmp")
        temp_path.write_text(json.dumps(progress))
        temp_path.replace(self.path)

    def read_progress(self) -> list[float] | None:
        """Return the completed fraction of each lane's budget, or None before the first report."""
        try:
            return json.loads(self.path.read_bytes())
        except FileNotFoundError:
            return None

    def send_request(self, request: Request) -> None:
        self._get_request_path(request).touch()

    def pop_request(self, request: Request) -> bool:
        """Remove `request`, and return whether it was pending."""
        request_path = self._get_request_path(request)
        if is_pending := request_path.exists():
            request_path.unlink()
        return is_pending

    def delete_files(self) -> None:
        for path in (self.path, *map(self._get_request_path, get_args(Request))):
            path.unlink(missing_ok=True)

    def _get_request_path(self, request: Request) -> Path:
        return self.path.with_suffix(f".{request}")
