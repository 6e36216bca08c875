"""A `kubnode` command in a new process, from its start to its exit."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def run_kubnode(words: list[str], folder: Path) -> Cost:
    command = [sys.executable, "-m", "kubnode", *words]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"kubnode {words[0]} failed")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)
