"""Generation of provenance.json: the code, hardware and CPU time that produced the results."""

import functools
import importlib.metadata
import json
import math
import platform
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from qablate.archive import compute_digest
from qablate.experiments.plan import Condition, Plan
from qablate.experiments.storage.run_files import RunResult
from qablate.experiments.storage.tables import FinishedRuns
from qablate.experiments.system_info import count_usable_cores, get_system_name
from qablate.result_format import FORMAT_VERSION

_ACTIVITIES = ("start_up", "training", "evaluation", "probes", "checkpoints")
_SOURCE_DIRECTORIES = ("agents", "envs", "experiments", "qablate")


class Launch:
    """A command that trains or evaluates runs. `start_time` is from `time.monotonic`."""

    def __init__(self, worker_count: int, start_time: float, command: str = "run") -> None:
        self._start_time = start_time
        self._metadata = {
            "command": command,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "qablate": importlib.metadata.version("qablate"),
            "commit": _get_commit_id(),
            "python": platform.python_version(),
            "system": get_system_name(),
            "cores": count_usable_cores(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
            "workers": worker_count,
        }

    def get_metadata(self) -> dict[str, Any]:
        """Return this launch's entry in `launches`, with the wall time up to now."""
        return self._metadata | {"wall_seconds": round(time.monotonic() - self._start_time, 1)}


def format_provenance(
    plan: Plan,
    finished_runs: FinishedRuns,
    tables: dict[str, str],
    launches: list[dict[str, Any]],
    mode: str,
    library_versions: dict[str, str],
) -> str:
    """Return the text of provenance.json. `tables` is the result of `format_tables`."""
    results = defaultdict(list)
    for run, result in finished_runs:
        results[run.condition].append(result)
    provenance = {
        "format_version": FORMAT_VERSION,
        "study": plan.document["name"],
        "mode": mode,
        "libraries": library_versions,
        "launches": launches,
        "arms": [
            _summarize_condition(condition, results[condition]) for condition in plan.conditions
        ],
        "files": compute_table_digests(tables),
    }
    return json.dumps(provenance, indent=1, ensure_ascii=False) + "\n"


def compute_table_digests(tables: dict[str, str]) -> dict[str, str]:
    return {name: compute_digest(text.encode()) for name, text in tables.items()}


def _summarize_condition(condition: Condition, results: list[RunResult]) -> dict[str, Any]:
    cpu_seconds = {
        activity: math.fsum(max(result.seconds.get(activity, 0), 0) for result in results)
        for activity in _ACTIVITIES
    }
    fallback_operations = {name for result in results for name in result.fallback_operations}
    return {
        "env": condition.env,
        "arm": condition.arm,
        "fingerprint": condition.fingerprint,
        "source_fingerprint": condition.training_code_digest or condition.code.digest,
        "action_names": condition.action_names,
        "inputs": dict(sorted(item for result in results for item in result.inputs.items())),
        "processor": "; ".join(sorted({result.processor for result in results})),
        "fallback_operations": sorted(fallback_operations),
        "runs": len(results),
        "steps": sum(int(result.final["steps"]) for result in results),
        "cpu_seconds": {activity: round(total, 3) for activity, total in cpu_seconds.items()},
    }


def _get_commit_id() -> str | None:
    """Return qablate's commit, from its checkout or from the git URL that it was installed from."""
    root = Path(__file__).resolve().parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            git = functools.partial(subprocess.check_output, cwd=root, text=True, timeout=10)
            status = git(
                ["git", "--no-optional-locks", "status", "--porcelain", *_SOURCE_DIRECTORIES]
            )
            return git(["git", "rev-parse", "HEAD"]).strip() + ("-dirty" if status else "")
    direct_url = importlib.metadata.distribution("qablate").read_text("direct_url.json")
    return json.loads(direct_url or "{}").get("vcs_info", {}).get("commit_id")
