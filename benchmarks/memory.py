"""The peak memory of running processes. Linux only."""

import re
from pathlib import Path


def peak_mb(pid: int) -> float:
    """The sum of the peaks of a process and all its descendants, whenever each was reached."""
    process = Path("/proc", str(pid))
    own_kib = sum(map(int, re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())))
    children = [child for task in process.glob("task/*/children") for child in task.read_text().split()]
    return own_kib * 1024 / 1e6 + sum(peak_mb(int(child)) for child in children)
