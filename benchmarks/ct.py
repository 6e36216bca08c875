"""Time and peak memory for a CT series, through `kubnode analyze` and through `kubnode serve` on loopback.

    python -m benchmarks.ct [--slices 100 600 2000] [--runs 3] [--syntax uncompressed]

Each series is another 512 x 512 phantom with three stones, 450 mm long, so more slices are thinner ones.
`analyze` is timed from its start to its exit. The node is timed from the last slice stored to the last result
sent, less its quiet time, and is fresh for each series. Its memory is the sum of its processes' peaks.
Neither figure counts the processes that help to decode a compressed series. Times are medians, and memory is
the highest of the runs. Needs Linux and DCMTK.
"""

import argparse
import json
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydicom import dcmread, uid

from benchmarks.command import run_kubnode
from benchmarks.memory import peak_mb
from benchmarks.report import report
from kubnode.demo.run import save_series
from kubnode.demo.servers import AE_TITLE, HOST, QUIET_S, running_node, running_pacs
from kubnode.phantom.ct import WHOLE_SPAN_MM, make_ct_phantom
from tests.support.programs import program

# With the option that makes storescu propose each.
SYNTAXES = {"uncompressed": "-xe", "jpeg-lossless": "-xs", "jpeg-ls": "-xt", "jpeg-2000": "-xv"}


class CtRun(NamedTuple):
    seconds: float
    peak_mb: float
    stones: int


def write_series(seed: int, slices: int, folder: Path) -> list[Path]:
    slice_mm = (WHOLE_SPAN_MM[1] - WHOLE_SPAN_MM[0]) / slices
    return save_series(make_ct_phantom(seed, slice_mm=slice_mm).datasets(), folder)


def compress(syntax: str, file: Path) -> None:
    if syntax == "jpeg-lossless":  # which pydicom cannot write
        subprocess.run([program("dcmcjpeg"), file, file.with_suffix(".new")], check=True)
        file.with_suffix(".new").replace(file)
        return
    dataset = dcmread(file)
    dataset.compress(uid.JPEGLSLossless if syntax == "jpeg-ls" else uid.JPEG2000Lossless)
    dataset.save_as(file)


def through_analyze(series: Path, out: Path) -> CtRun:
    cost = run_kubnode(["analyze", str(series), "--out", str(out)], out.parent)
    [summary] = json.loads((out / "findings.json").read_text())
    return CtRun(*cost, stones_in(summary))


def through_the_node(files: list[Path], syntax: str, log: Path) -> CtRun:
    with running_pacs() as pacs, running_node(pacs.port, log) as node:
        address = ["-aet", AE_TITLE, "-aec", node.settings.ae_title, HOST, str(node.settings.port)]
        command = [program("storescu"), "--required", SYNTAXES[syntax], *address, *files]
        subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})
        sent = time.perf_counter()
        summary = node.settled_job().summary
        seconds = time.perf_counter() - sent - QUIET_S
        return CtRun(seconds, peak_mb(node.process.pid), stones_in(summary))


def stones_in(summary: dict[str, Any] | None) -> int:
    """A series that was skipped would be timed as a quick one."""
    if summary is None or summary["outcome"] in ("skipped", "failed"):
        raise SystemExit(f"The series was not analysed: {summary and summary['reason']}")
    return len(summary["stones"])


def both_ways(seed: int, slices: int, syntax: str) -> tuple[CtRun, CtRun]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        # A child starts with its parent's peak memory, so this process never holds a series.
        with ProcessPoolExecutor() as makers:
            files = makers.submit(write_series, seed, slices, folder / "series").result()
            if syntax != "uncompressed":
                list(makers.map(partial(compress, syntax), files))
        analyze = through_analyze(folder / "series", folder / "out")
        return analyze, through_the_node(files, syntax, folder / "node.log")


def row(slices: int, syntax: str, count: int) -> list[object]:
    ways = list(zip(*(both_ways(seed, slices, syntax) for seed in range(count)), strict=True))
    cells: list[object] = [f"{slices:,}"]
    for runs in ways:
        cells += [f"{median(run.seconds for run in runs):.1f}", f"{max(run.peak_mb for run in runs):,.0f}"]
    return [*cells, " ".join(str(run.stones) for runs in ways for run in runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--slices", type=int, nargs="+", default=[100, 600, 2000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--syntax", choices=SYNTAXES, default="uncompressed")
    options = parser.parse_args()
    report(
        f"A CT series, {options.syntax}, {options.runs} of each size",
        ["Slices", "`kubnode analyze`, s", "Peak MB", "The node, s", "Peak MB, all processes", "Stones of 3"],
        [row(slices, options.syntax, options.runs) for slices in options.slices],
    )


if __name__ == "__main__":
    main()
