"""From a film's last byte in to its last result stored, through `kubnode serve` on loopback.

    python -m benchmarks.latency [--films 20] [--compressed 3]

Each film is another phantom with three stones, and gets all four result types. An uncompressed film's
baseline sends the same film and then the same results straight to the PACS, and is timed from the same byte.
A compressed film's baseline is its decoder alone. Needs DCMTK.
"""

import argparse
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import JPEG2000Lossless
from pynetdicom import AE, evt
from pynetdicom.pdu import P_DATA_TF

from benchmarks.pacs import TimingPacs
from benchmarks.report import report
from kubnode.demo.servers import AE_TITLE, HOST, KINDS, running_node
from kubnode.dicom.net.scu import StorageScu, StoreOutcome
from kubnode.dicom.net.sockets import tune
from kubnode.dicom.read.pixels import decode
from kubnode.phantom.kub import make_phantom

LARGE_MM, SMALL_MM = 0.1, 0.4


def send(film: Dataset, called_ae: str, port: int) -> float:
    """Returns the time at which the last byte went out."""
    times: list[float] = []

    def note(event: evt.Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            times.append(time.perf_counter())

    entity = AE(AE_TITLE)
    entity.add_requested_context(film.SOPClassUID, film.file_meta.TransferSyntaxUID)
    handlers: list[evt.EventHandlerType] = [(evt.EVT_PDU_SENT, note), (evt.EVT_CONN_OPEN, tune)]
    association = entity.associate(HOST, port, ae_title=called_ae, evt_handlers=handlers)
    if association.send_c_store(film).get("Status") != 0:
        raise SystemExit(f"{called_ae} did not store the film")
    association.release()
    return times[-1]


def through_the_node(film: Dataset, port: int, pacs: TimingPacs) -> float:
    pacs.files.clear()
    pacs.released.clear()
    last_byte = send(film, "KUBNODE", port)
    if not pacs.released.wait(120) or len(pacs.files) < len(KINDS):
        raise SystemExit("Not all results came back")
    return pacs.last_stored - last_byte


def plain_store(pacs: TimingPacs, film: Dataset) -> float:
    results = list(pacs.files.values())
    last_byte = send(film, AE_TITLE, pacs.port)
    answers = StorageScu(calling_ae="KUBNODE", called_ae=AE_TITLE, host=HOST, port=pacs.port).store(results)
    if any(answer.outcome is not StoreOutcome.STORED for answer in answers):
        raise SystemExit("The PACS did not store the results")
    return pacs.last_stored - last_byte


def decoder_alone(film: Dataset) -> float:
    started = time.perf_counter()
    decode(film)
    return time.perf_counter() - started


def by_dcmtk(program: str, film: Dataset) -> Dataset:
    with TemporaryDirectory() as folder:
        film.save_as(f"{folder}/in.dcm", enforce_file_format=True)
        subprocess.run([program, "in.dcm", "out.dcm"], cwd=folder, check=True)
        return dcmread(f"{folder}/out.dcm")


def as_jpeg_2000(film: Dataset) -> Dataset:
    film.compress(JPEG2000Lossless)
    return film


def films(count: int, spacing_mm: float = LARGE_MM) -> Iterable[Dataset]:
    return (make_phantom(seed, spacing_mm=spacing_mm).dataset() for seed in range(count))


def measure(
    films: Iterable[Dataset], baseline: Callable[[Dataset], float], port: int, pacs: TimingPacs
) -> list[str]:
    node_s, baseline_s = [], []
    for film in films:
        node_s.append(through_the_node(film, port, pacs))
        baseline_s.append(baseline(film))
    seconds = *np.percentile(node_s, [50, 95]), max(node_s), np.median(baseline_s)
    return [f"{film.Rows} x {film.Columns}", str(len(node_s)), *(f"{figure:.2f}" for figure in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=20)
    parser.add_argument("--compressed", type=int, default=3, help="films in each compressed syntax")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        closing(TimingPacs(Path(folder))) as pacs,
        running_node(pacs.port, Path(folder) / "node.log") as node,
    ):
        plain, few = partial(plain_store, pacs), partial(films, options.compressed)
        cases: list[tuple[str, Iterable[Dataset], Callable[[Dataset], float]]] = [
            ("Uncompressed", films(options.films), plain),
            ("Uncompressed", films(options.films, SMALL_MM), plain),
            ("JPEG lossless", map(partial(by_dcmtk, "dcmcjpeg"), few()), decoder_alone),
            ("JPEG-LS", map(partial(by_dcmtk, "dcmcjpls"), few()), decoder_alone),
            ("JPEG 2000", map(as_jpeg_2000, few()), decoder_alone),
        ]
        rows = [[name, *measure(sent, baseline, node.settings.port, pacs)] for name, sent, baseline in cases]
    header = ["Syntax", "Pixels", "Films", "Median", "95th percentile", "Slowest", "Baseline's median"]
    report("Seconds from the last byte in to the last result stored", header, rows)


if __name__ == "__main__":
    main()
