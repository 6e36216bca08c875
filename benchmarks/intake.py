"""How fast `kubnode serve --role receiver` and Orthanc take images from DCMTK's `storescu`, on loopback.

    python -m benchmarks.intake [--runs 3]

The images are uncompressed phantoms: a CT series of 512 x 512, and films of 4240 x 3480. With eight
associations, eight senders share the files. A time runs from the first sender's start to the last one's exit.
Orthanc and the senders have TCP_NODELAY=1 and their largest PDUs. Orthanc has a thread for each association,
computes no MD5, and syncs each file, as it does by default. Each round gets a new node and a new Orthanc.
"""

import argparse
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from pydicom import Dataset
from pydicom.uid import generate_uid

from benchmarks.ct import write_series
from benchmarks.environment import forget_site_settings
from benchmarks.report import report
from kubnode.demo.run import save_series
from kubnode.phantom.kub import make_phantom
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import program

SLICES, FILMS = 400, 20
ASSOCIATIONS = (1, 8)
PDU_BYTES = 2**17  # DCMTK's largest
ORTHANC = {
    "MaximumPduLength": PDU_BYTES,
    "DicomThreadsCount": max(ASSOCIATIONS),
    "StoreMD5ForAttachments": False,
}


def films() -> Iterator[Dataset]:
    """Neither receiver looks at the pixels, so they may be the same."""
    film = make_phantom(spacing_mm=0.1).dataset()
    for _ in range(FILMS):
        film.StudyInstanceUID, film.SeriesInstanceUID = generate_uid(), generate_uid()
        film.SOPInstanceUID = film.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        yield film


def send(files: list[Path], associations: int, called_ae: str, port: int) -> float:
    command = [program("storescu"), "--max-send-pdu", str(PDU_BYTES), "-aet", "SENDER", "-aec", called_ae]
    command += ["127.0.0.1", str(port)]
    os.sync()  # or one would wait for what was written before its turn
    started = time.perf_counter()
    senders = [subprocess.Popen([*command, *files[n::associations]]) for n in range(associations)]
    failures = [sender.wait() for sender in senders]
    seconds = time.perf_counter() - started
    if any(failures):
        raise SystemExit(f"{called_ae} did not store every image")
    return seconds


def one_round(loads: dict[str, list[Path]], associations: int) -> Iterator[tuple[str, float, float]]:
    """For each load, the node's seconds and Orthanc's."""
    with (
        TemporaryDirectory() as folder,
        Node(Path(folder, "node"), sender=peer("SENDER", 104)).process("receiver") as node,
        Orthanc(Path(folder, "orthanc"), settings=ORTHANC) as orthanc,
    ):
        for name, files in loads.items():
            ours = send(files, associations, "KUBNODE", node.port)
            yield name, ours, send(files, associations, orthanc.ae_title, orthanc.dicom_port)
        held = len(list(node.store.spool.images.iterdir())), orthanc.get("/statistics")["CountInstances"]
        if set(held) != {SLICES + FILMS}:
            raise SystemExit("The node holds {} images and Orthanc {}".format(*held))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    forget_site_settings()
    os.environ["TCP_NODELAY"] = "1"
    timed = defaultdict(list)
    with TemporaryDirectory() as folder:
        loads = {
            f"{SLICES} CT slices": write_series(0, SLICES, Path(folder, "ct")),
            f"{FILMS} films": save_series(films(), Path(folder, "films")),
        }
        for associations in ASSOCIATIONS * runs:
            for name, *seconds in one_round(loads, associations):
                timed[name, associations].append(seconds)
    rows = []
    for name, associations in product(loads, ASSOCIATIONS):
        ours, theirs = map(median, zip(*timed[name, associations], strict=True))
        rows.append((name, associations, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"))
    header = ("Images", "Associations", "kubnode, s", "Orthanc, s", "Times as fast")
    report(f"Receiving, median of {runs} runs", header, rows)


if __name__ == "__main__":
    main()
