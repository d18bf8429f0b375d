"""This machine's hardware, and its cores and memory within the limits of a container or job."""

import functools
import math
import os
import platform
import re
from pathlib import Path

import psutil

from qablate.experiments.cgroups import read_available_memory, read_cpu_quotas, read_kernel_file


def count_usable_cores() -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min([len(affinity) or os.cpu_count() or 1, *map(math.ceil, read_cpu_quotas())])


def get_usable_memory() -> int:
    return min([psutil.virtual_memory().available, *read_available_memory()])


@functools.cache
def get_processor_name() -> str:
    """Include the generation and SIMD extension, since a VM may report only "AMD EPYC"."""
    cpuinfo = read_kernel_file(Path("/proc/cpuinfo"))
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", cpuinfo, re.MULTILINE))
    name = fields.get("model name") or platform.processor() or platform.machine()
    flags = fields.get("flags", fields.get("Features", "")).split()
    details = [
        f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields
    ]
    details += [flag for flag in ("avx512f", "avx2", "sve") if flag in flags][:1]
    return f"{name} ({', '.join(details)})" if details else name


def get_hardware_name(mode: str) -> str:
    if mode != "cuda":
        return get_processor_name()
    import torch

    return f"{get_processor_name()} with {torch.cuda.get_device_name()}"


def get_system_name() -> str:
    """Include the C library's version, since the simulators call its math functions."""
    return " ".join(filter(None, [platform.system(), platform.machine(), *platform.libc_ver()]))
