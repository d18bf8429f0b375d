from types import SimpleNamespace

import pytest

from qablate.experiments import cgroups, system_info

GB = 10**9
V1_MOUNTS = (
    "37 36 0:33 {root} {directory}/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 {root} {directory}/memory rw - cgroup cgroup rw,memory\n"
    "46 36 0:42 / {directory}/unified rw - cgroup2 cgroup2 rw\n"
)
V1_MEMBERSHIP = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n1:name=systemd:/\n0::/\n"
V2_MOUNT = "46 36 0:42 {root} {directory} rw - cgroup2 cgroup2 rw,nsdelegate\n"


@pytest.fixture
def read_limits(tmp_path, monkeypatch):
    """A function from cgroup files to (cores, memory), on a host with 64 cores and 100 GB."""
    monkeypatch.setattr(cgroups, "_PROC_SELF", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))

    def read_limits(membership, mounts, files, root="/"):
        (tmp_path / "cgroup").write_text(membership)
        directory = rf"{tmp_path}/mount\040point"
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, directory=directory))
        for name, content in files.items():
            path = tmp_path / "mount point" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        return system_info.count_usable_cores(), system_info.get_usable_memory()

    return read_limits


def test_v1_limits_of_an_ancestor_count_usage_but_not_the_page_cache(read_limits):
    files = {
        "cpu/job/step/cpu.cfs_quota_us": -1,
        "cpu/job/step/cpu.cfs_period_us": 100_000,
        "cpu/job/cpu.cfs_quota_us": 250_000,
        "cpu/job/cpu.cfs_period_us": 100_000,
        "memory/job/step/memory.limit_in_bytes": 9223372036854771712,
        "memory/job/memory.limit_in_bytes": 8 * GB,
        "memory/job/memory.usage_in_bytes": 5 * GB,
        "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
    }
    assert read_limits(V1_MEMBERSHIP, V1_MOUNTS, files) == (3, 5 * GB)


def test_v1_limits_in_a_container_that_mounts_its_own_cgroup(read_limits):
    files = {
        "cpu/step/cpu.cfs_quota_us": 50_000,
        "cpu/step/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 2 * GB,
    }
    assert read_limits(V1_MEMBERSHIP, V1_MOUNTS, files, root="/job") == (1, 2 * GB)


@pytest.mark.parametrize("limit_name", ["memory.max", "memory.high"])
def test_v2_uses_the_minimum_available_memory_among_ancestors(read_limits, limit_name):
    files = {
        "job/step/cpu.max": "max 100000",
        "job/cpu.max": "400000 100000",
        "job/step/memory.max": 6 * GB,
        "job/step/memory.high": "max",
        "job/step/memory.current": GB,
        f"job/{limit_name}": 10 * GB,
        "job/memory.current": 9 * GB,
        "job/memory.stat": f"anon {7 * GB}\nactive_file {GB}\ninactive_file {GB}",
    }
    assert read_limits("0::/job/step\n", V2_MOUNT, files) == (4, 3 * GB)


def test_without_cgroups_the_host_is_the_limit(read_limits):
    assert read_limits("", "", {}) == (64, 100 * GB)
