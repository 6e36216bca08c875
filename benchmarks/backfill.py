"""A backfill of films from Orthanc, against `movescu` and `kubnode analyze`; and a live film meanwhile.

    KUBNODE_TEST_DATA=DIR python -m benchmarks.backfill [--films 500] [--live 5]

The films are real radiographs, enlarged to 2120 rows, and each is a study. The node is already running, and
`kubnode backfill start --wait` is timed from its start to its exit. The baseline is one `movescu` of all the
studies, and then one `kubnode analyze` of the folder. The live films are 4240 x 3480 phantoms. They come at
even steps of the backfill, whose time includes theirs. Needs DCMTK and Orthanc.
"""

import argparse
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from benchmarks.command import run_kubnode
from benchmarks.environment import forget_site_settings
from benchmarks.latency import films, through_the_node
from benchmarks.memory import peak_mb
from benchmarks.pacs import TimingPacs
from benchmarks.real_films import real_films
from benchmarks.report import report
from kubnode.demo.servers import AE_TITLE, HOST, KINDS
from kubnode.store.tables import jobs
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, program

SPACING_MM = 0.2
FIRST_DAY, DAYS = date(2020, 1, 1), 31


def by_hand(orthanc: Orthanc, studies: list[str], folder: Path) -> tuple[float, float]:
    """The seconds of the move, and of the analysis."""
    (moved := folder / "moved").mkdir()
    title, port = orthanc.modalities["by_hand"]
    keys = ["-k", "QueryRetrieveLevel=STUDY", "-k", "StudyInstanceUID=" + "\\".join(studies)]
    receiving = ["-aet", title, "--port", str(port), "--max-pdu", "131072", "-od", str(moved)]
    address = ["-aec", orthanc.ae_title, HOST, str(orthanc.dicom_port)]
    started = time.perf_counter()
    subprocess.run([program("movescu"), "-S", *keys, *receiving, *address], check=True)
    move_s = time.perf_counter() - started
    if len(list(moved.iterdir())) != len(studies):
        raise SystemExit("movescu did not fetch every film")
    analysis_s = run_kubnode(["analyze", "moved", "--out", "moved/results"], folder).seconds
    shutil.rmtree(moved)
    return move_s, analysis_s


def count_analysed(node: Node) -> int:
    ended = jobs.c.backfill_id.is_not(None), jobs.c.state.in_(("done", "skipped"))
    with node.store.reading() as connection:
        return int(connection.scalar(select(func.count()).where(*ended)))


def by_backfill(node: Node, pacs: TimingPacs, count: int, live: int) -> tuple[float, list[float]]:
    """The seconds of the backfill, and of each live film."""
    words = f"backfill start all --peer pacs --from {FIRST_DAY} --to {FIRST_DAY + timedelta(DAYS)} --wait"
    live_films, live_s = list(films(live)), []
    with ThreadPoolExecutor(1) as pool:
        backfill = pool.submit(run_kubnode, [*words.split(), "--modality", "CR"], node.folder)
        for number, film in enumerate(live_films, 1):
            while not backfill.done() and count_analysed(node) < count * number // (live + 1):
                time.sleep(0.5)
            if not backfill.done():
                live_s.append(through_the_node(film, node.port, pacs))
        seconds = backfill.result().seconds
    if count_analysed(node) != count:
        raise SystemExit("The backfill did not analyse every film")
    return seconds, live_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=500)
    parser.add_argument("--live", type=int, default=5)
    options, old_films = parser.parse_args(), real_films(SPACING_MM)
    forget_site_settings()
    os.environ["TCP_NODELAY"] = "1"  # for DCMTK, and so for Orthanc
    ports = {"node": ("KUBNODE", free_port()), "by_hand": ("BY-HAND", free_port())}
    with (
        TemporaryDirectory() as name,
        Orthanc(Path(name, "orthanc"), modalities=ports) as orthanc,
        closing(TimingPacs(Path(name))) as pacs,
    ):
        studies = []
        for number, film in zip(range(options.films), old_films, strict=False):
            film.StudyDate = f"{FIRST_DAY + timedelta(number % DAYS):%Y%m%d}"
            orthanc.store(film)
            studies.append(film.StudyInstanceUID)
        move_s, analysis_s = by_hand(orthanc, studies, Path(name))
        with Node(
            Path(name, "node"),
            port=ports["node"][1],
            console={"port": 0},
            pacs=peer(orthanc.ae_title, orthanc.dicom_port),
            live=peer(AE_TITLE, pacs.port, results=list(KINDS.values())),
        ).process() as node:
            seconds, live_s = by_backfill(node, pacs, options.films, options.live)
            memory_mb = peak_mb(node.popen.pid)
    rows = {
        "movescu, s": f"{move_s:.1f}",
        "kubnode analyze, s": f"{analysis_s:.1f}",
        "The backfill, s": f"{seconds:.1f}",
        "Times as fast": f"{(move_s + analysis_s) / seconds:.2f}",
        "Peak MB, all processes": f"{memory_mb:.0f}",
    }
    if live_s:
        rows[f"{len(live_s)} live films: median; slowest, s"] = f"{median(live_s):.2f}; {max(live_s):.2f}"
    report(f"A backfill of {options.films} films", ["Figure", "Value"], rows.items())


if __name__ == "__main__":
    main()
