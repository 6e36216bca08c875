"""The rate and the peak memory of `kubnode serve` when many films come at once.

    python -m benchmarks.burst [--films 20 200]

DCMTK's storescu sends 4240 x 3480 phantoms with three stones as fast as the node takes them, each as a new
study, and each gets all four result types. The time runs from the first byte in to the last result stored.
The sender and the PACS share the node's cores.
"""

import argparse
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.memory import peak_mb
from benchmarks.pacs import TimingPacs
from benchmarks.report import report
from kubnode.demo.servers import AE_TITLE, HOST, KINDS, running_node
from kubnode.phantom.kub import make_phantom
from tests.support.programs import program

PHANTOMS = 10
NEW_STUDY_EACH = ["--invent-instance", "--invent-series", "1", "--invent-study", "1"]


def has_stored(pacs: TimingPacs, films: int) -> bool:
    return all(pacs.stored[kind] >= films for kind in KINDS.values())


def burst(files: list[Path], count: int, folder: Path) -> list[object]:
    with closing(TimingPacs(folder)) as pacs, running_node(pacs.port, folder / "node.log") as node:
        address = ["-aet", AE_TITLE, "-aec", node.settings.ae_title, HOST, str(node.settings.port)]
        sent = [files[number % len(files)] for number in range(count)]
        started = time.perf_counter()
        subprocess.run([program("storescu"), *NEW_STUDY_EACH, *address, *sent], check=True)
        for done in range(1, count + 1):  # one wait for all could time out
            node.wait_until(partial(has_stored, pacs, done), "send its results")
        seconds = pacs.last_stored - started
        return [count, f"{seconds:.0f}", f"{60 * count / seconds:.0f}", f"{peak_mb(node.process.pid):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, nargs="+", default=[20, 200])
    counts = parser.parse_args().films
    with TemporaryDirectory() as name:
        files = [Path(name) / f"phantom-{seed}.dcm" for seed in range(PHANTOMS)]
        for seed, file in enumerate(files):
            make_phantom(seed, spacing_mm=0.1).dataset().save_as(file, enforce_file_format=True)
        rows = [burst(files, count, Path(name)) for count in counts]
    report("A burst of films", ["Films", "Seconds", "Films a minute", "Peak MB, all processes"], rows)


if __name__ == "__main__":
    main()
