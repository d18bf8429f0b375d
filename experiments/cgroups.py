"""Reads the cgroup v1 and v2 limits of this process's cgroup and each of its ancestors."""

import re
from collections.abc import Iterator
from pathlib import Path

_PROC_SELF = Path("/proc/self")
_MEMORY_FILES = (  # limit, usage, and the prefix of the hierarchical counters in memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def read_cpu_quotas() -> Iterator[float]:
    """Yield each CPU quota, in cores."""
    for directory in _find_directories("cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match " ".join(read_kernel_file(directory / name) for name in names).split():
            case [quota, period] if quota.isdigit():  # "max" and -1 mean no limit
                yield int(quota) / int(period)


def read_available_memory() -> Iterator[int]:
    """Yield each memory limit minus its usage, in bytes. Usage excludes the page cache."""
    for directory in _find_directories("memory"):
        counters = dict(re.findall(r"(\w+) (\d+)", read_kernel_file(directory / "memory.stat")))
        for limit_name, usage_name, prefix in _MEMORY_FILES:
            if (limit := read_kernel_file(directory / limit_name).strip()).isdigit():
                usage = int(read_kernel_file(directory / usage_name) or 0)
                names = (f"{prefix}active_file", f"{prefix}inactive_file")
                page_cache = sum(int(counters.get(name, 0)) for name in names)
                yield max(0, int(limit) - max(0, usage - page_cache))


def read_kernel_file(path: Path) -> str:
    """Return the content of `path`, or "" if it is missing or unreadable."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _find_directories(controller: str) -> Iterator[Path]:
    memberships = re.findall(
        r"^\d+:(.*?):(.*)", read_kernel_file(_PROC_SELF / "cgroup"), re.MULTILINE
    )
    # cgroup v2 lists no controllers, so its key is the empty string.
    cgroups = {name: Path(path) for names, path in memberships for name in names.split(",")}
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
    mounts = re.findall(pattern, read_kernel_file(_PROC_SELF / "mountinfo"), re.MULTILINE)
    for root, mount_point, filesystem, options in mounts:
        name = "" if filesystem == "cgroup2" else controller
        if name in cgroups and (not name or name in options.split(",")):
            # A container may mount its own cgroup as the root of the hierarchy.
            cgroup, root_path = cgroups[name], _unescape_path(root)
            relative = cgroup.relative_to(root_path) if cgroup.is_relative_to(root_path) else Path()
            yield from (
                _unescape_path(mount_point) / path for path in (relative, *relative.parents)
            )


def _unescape_path(field: str) -> Path:
    """Decode mountinfo's octal escapes, such as \\040 for a space."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))
