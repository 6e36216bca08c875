"""What every benchmark prints: the machine, and a table."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from training.common.tables import markdown_table


def report(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    print(f"\n{title}; {os.cpu_count()} cores, {processor[1] if processor else platform.machine()}\n")
    print(markdown_table(header, ([str(cell) for cell in row] for row in rows)), flush=True)
