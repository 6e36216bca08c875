"""Time and peak memory for a CT series, through `kubnode analyze` and through `kubnode serve` on loopback.

    python benchmarks/ct.py [--slices 100 600 2000] [--runs 3]

Each series is another 512 x 512 phantom with three stones, 450 mm long, so more slices are thinner ones.
`analyze` is timed from its start to its exit. The node is timed from the last slice stored to the last result
sent, less its quiet time; sending the slices is timed apart. Each series gets a fresh node. The node's memory
is the sum of its processes' peaks. Times are medians, and memory is the highest of the runs. Linux only.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from kubnode.demo.node import QUIET_S, running_node
from kubnode.demo.pacs import running_pacs
from kubnode.demo.run import save_series
from kubnode.phantom.ct import WHOLE_SPAN_MM, make_ct_phantom


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    stones: int
    sending_s: float | None = None


def write_series(seed: int, slices: int, folder: Path) -> list[Path]:
    slice_mm = (WHOLE_SPAN_MM[1] - WHOLE_SPAN_MM[0]) / slices
    return save_series(make_ct_phantom(seed, slice_mm=slice_mm).datasets(), folder)


def through_analyze(series: Path, out: Path) -> Run:
    command = [sys.executable, "-m", "kubnode", "analyze", str(series), "--out", str(out)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=out.parent) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise SystemExit("kubnode analyze failed")
    [summary] = json.loads((out / "findings.json").read_text())
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6, stones_in(summary))


def through_the_node(files: list[Path], log: Path) -> Run:
    with running_pacs() as pacs, running_node(pacs.port, log) as node:
        started = time.perf_counter()
        node.send(files)
        sent = time.perf_counter()
        summary = node.settled_job().summary
        seconds = time.perf_counter() - sent - QUIET_S
        return Run(seconds, sum(peaks_mb(node.process.pid)), stones_in(summary), sent - started)


def peaks_mb(pid: int) -> Iterator[float]:
    """Of a process and all its descendants."""
    process = Path("/proc", str(pid))
    yield from (
        int(kib) * 1024 / 1e6 for kib in re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())
    )
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from peaks_mb(int(child))


def stones_in(summary: dict[str, Any] | None) -> int:
    """A series that was skipped would be timed as a quick one."""
    if summary is None or summary["outcome"] in ("skipped", "failed"):
        raise SystemExit(f"The series was not analysed: {summary and summary['reason']}")
    return len(summary["stones"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--slices", type=int, nargs="+", default=[100, 600, 2000])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.runs} series of each size; {os.cpu_count()} cores, {platform.machine()}")
    print("slices  through  seconds  ms/slice  peak MB  sending s  stones of 3")
    for slices in options.slices:
        runs: dict[str, list[Run]] = {"analyze": [], "node": []}
        for seed in range(options.runs):
            with TemporaryDirectory() as name:
                folder = Path(name)
                # A child starts with its parent's peak memory, so this process never holds a series.
                with ProcessPoolExecutor(1) as maker:
                    files = maker.submit(write_series, seed, slices, folder / "series").result()
                runs["analyze"].append(through_analyze(folder / "series", folder / "out"))
                runs["node"].append(through_the_node(files, folder / "node.log"))
        for way, timed in runs.items():
            seconds, peak_mb = median(run.seconds for run in timed), max(run.peak_mb for run in timed)
            sending = [run.sending_s for run in timed if run.sending_s is not None]
            stones = " ".join(str(run.stones) for run in timed)
            print(
                f"{slices:6}  {way:<8}{seconds:8.1f}{1000 * seconds / slices:10.1f}{peak_mb:9.0f}"
                f"{f'{median(sending):.1f}' if sending else '':>11}  {stones}",
                flush=True,
            )


if __name__ == "__main__":
    main()
