"""How long a new process takes: to print its help, to answer a first C-ECHO, and to analyse one film.

    python -m benchmarks.start [--runs 5]

The node has all its roles and a new database, and answers only once its models are loaded. The film is a
4240 x 3480 phantom with three stones. Python's bytecode and the system's file cache are warm.
"""

import argparse
import os
import socket
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.command import run_kubnode
from benchmarks.environment import forget_site_settings
from benchmarks.report import report
from kubnode.phantom.kub import make_phantom
from tests.support.node import Node

POLL_S = 0.01


def to_its_end(words: list[str], folder: Path) -> float:
    return run_kubnode(words, folder).seconds


def to_first_echo(folder: Path) -> float:
    node = Node(folder, console={"port": 0})
    started = time.perf_counter()
    with subprocess.Popen(node.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not is_open(node.port):
                time.sleep(POLL_S)
            if not node.sender().echo():
                raise SystemExit("The node did not answer a C-ECHO")
            return time.perf_counter() - started
        finally:
            process.terminate()


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    forget_site_settings()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    rows = []
    with TemporaryDirectory() as name:
        film = Path(name, "film.dcm")
        make_phantom(spacing_mm=0.1).dataset().save_as(film, enforce_file_format=True)
        starts: dict[str, Callable[[Path], float]] = {
            "`kubnode --help`": partial(to_its_end, ["--help"]),
            "`kubnode serve`, to its first C-ECHO": to_first_echo,
            "`kubnode analyze` of one film": partial(to_its_end, ["analyze", str(film), "--out", "out"]),
        }
        for what, start in starts.items():
            seconds = [start(Path(mkdtemp(dir=name))) for _ in range(1 + runs)][1:]  # the first fills caches
            rows.append((what, f"{median(seconds):.2f}", f"{max(seconds):.2f}"))
    report(f"Starting, {runs} runs each", ("Command", "Median, s", "Worst, s"), rows)


if __name__ == "__main__":
    main()
