"""How fast `kubnode serve --role receiver` and Orthanc take images, on loopback.

    python -m benchmarks.intake [--runs 3] [--no-large]

The images are uncompressed: phantom CT slices of 512 x 512, phantom films of 4240 x 3480, and the real
series and films in KUBNODE_TEST_DATA, if it is set. Ten times as many phantoms are sent once; that needs
20 GB of disk. DCMTK's `storescu` sends C-STOREs; with eight associations, eight senders share the files.
STOW-RS requests follow each other on one connection, each with up to 100 slices or one film.

A time runs from the first sender's start until the last has every Success and has ended. Both receivers have
then synced every file. Orthanc has also indexed them. The node may index CT slices later, so a second time
runs until each has its row. Orthanc and the senders have TCP_NODELAY=1 and their largest PDUs. Orthanc has a
thread for each association, and computes no MD5. Each round has new receivers, warmed up with three slices.

"Floor" is the same C-STOREs to DCMTK's `storescp --ignore`, which stores nothing: the sender's own cost.
"""

import argparse
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pydicom import Dataset, dcmread
from pydicom.uid import generate_uid
from sqlalchemy import func, select

from benchmarks.environment import forget_site_settings
from benchmarks.report import report
from kubnode.demo.run import save_series
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.store.database import Store
from kubnode.store.tables import instances
from tests.support.node import Node, peer
from tests.support.orthanc import PLUGINS, Orthanc
from tests.support.programs import free_port, program
from tests.support.web import CONTENT_TYPE, TOKEN

SLICES, FILMS, LARGE = 400, 20, 10
ONE, EIGHT, STOW = "1 association", "8 associations", "STOW-RS"
ASSOCIATIONS = {ONE: 1, EIGHT: 8}
PDU_BYTES = 2**17  # DCMTK's largest
ORTHANC = {"MaximumPduLength": PDU_BYTES, "DicomThreadsCount": 8, "StoreMD5ForAttachments": False}
DICOMWEB = "libOrthancDicomWeb.so"
REAL_FILMS = ("cr-fuji-mono1-j2k.dcm", "cr-philips-mono1-j2k.dcm")


class Load(NamedTuple):
    name: str
    files: list[Path]
    per_request: int


class Receiver(NamedTuple):
    ae_title: str
    port: int
    web_port: int


class Seconds(NamedTuple):
    ours: float
    indexed: float
    orthanc: float
    floor: float


Times = dict[tuple[str, str], list[Seconds]]


def copies(datasets: Sequence[Dataset], count: int, *renewed: str) -> Iterator[Dataset]:
    """Neither receiver looks at the pixels, so they may repeat."""
    for number, dataset in enumerate(islice(cycle(datasets), count), 1):
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        dataset.InstanceNumber = number
        if "ImagePositionPatient" in dataset:
            dataset.ImagePositionPatient[2] = -number
        for keyword in renewed:
            setattr(dataset, keyword, generate_uid())
        yield dataset


def films(name: str, datasets: Sequence[Dataset], count: int, folder: Path) -> Load:
    each = copies(datasets, count, "StudyInstanceUID", "SeriesInstanceUID")
    return Load(f"{count} {name}", save_series(each, folder / f"{count} {name}"), 1)


def slices(count: int, folder: Path) -> Load:
    each = copies(list(make_ct_phantom(count, slice_mm=50).datasets()), count)
    return Load(f"{count:,} CT slices", save_series(each, folder / str(count)), 100)


def real_loads(data: Path, folder: Path) -> list[Load]:
    files = save_series(map(decompressed, sorted(data.glob("ct-series/*/*.dcm"))), folder / "real")
    real_films = [decompressed(data / "dicom" / name) for name in REAL_FILMS]
    return [Load(f"{len(files)} real CT slices", files, 100), films("real films", real_films, FILMS, folder)]


def decompressed(file: Path) -> Dataset:
    dataset = dcmread(file)
    dataset.decompress()
    return dataset


def store(files: list[Path], associations: int, receiver: Receiver) -> None:
    command = [program("storescu"), "--max-send-pdu", str(PDU_BYTES), "-aet", "SENDER"]
    command += ["-aec", receiver.ae_title, "127.0.0.1", str(receiver.port)]
    shares = [files[number::associations] for number in range(associations)]
    senders = [subprocess.Popen([*command, *share]) for share in shares if share]
    if any([sender.wait() for sender in senders]):  # noqa: C419 - it waits for all
        raise SystemExit(f"{receiver.ae_title} did not store every image")


def stow(load: Load, receiver: Receiver) -> None:
    opening, end = b"\r\n--frontier\r\nContent-Type: application/dicom\r\n\r\n", b"\r\n--frontier--\r\n"
    headers = {"Content-Type": CONTENT_TYPE, "Accept": "application/dicom+json"}
    headers["Authorization"] = f"Bearer {TOKEN}"
    with closing(HTTPConnection("127.0.0.1", receiver.web_port, timeout=120)) as connection:
        for start in range(0, len(load.files), load.per_request):
            files = load.files[start : start + load.per_request]
            length = sum(len(opening) + file.stat().st_size for file in files) + len(end) - 2
            connection.request("POST", "/dicom-web/studies", None, headers | {"Content-Length": str(length)})
            for number, file in enumerate(files):
                connection.send(opening if number else opening[2:])
                with file.open("rb") as content:
                    connection.sock.sendfile(content)
            connection.send(end)
            response = connection.getresponse()
            if not response.read() or response.status != 200:
                raise SystemExit(f"{receiver.ae_title} answered STOW-RS with {response.status}")


def send(load: Load, way: str, receiver: Receiver) -> float:
    os.sync()  # or one would wait for what was written before its turn
    started = time.perf_counter()
    if way == STOW:
        stow(load, receiver)
    else:
        store(load.files, ASSOCIATIONS[way], receiver)
    return time.perf_counter() - started


def wait_for_rows(database: Store, count: int) -> float:
    started = time.perf_counter()
    while (waited_s := time.perf_counter() - started) < 60:
        with database.reading() as connection:
            if connection.scalar(select(func.count()).select_from(instances)) == count:
                return waited_s
        time.sleep(0.01)
    raise SystemExit("The node did not index every image")


@contextmanager
def discarding() -> Iterator[Receiver]:
    port = free_port()
    command = [program("storescp"), "--ignore", "--fork", "--max-pdu", str(PDU_BYTES), str(port)]
    with subprocess.Popen(command) as process:
        try:
            yield Receiver("FLOOR", port, 0)
        finally:
            process.kill()


def one_round(warm_up: Load, loads: Sequence[Load], way: str, times: Times) -> None:
    sender, web_port, count = peer("SENDER", 104, sender_token=TOKEN), free_port(), 0
    plugins = [DICOMWEB] if way == STOW else []
    with (
        discarding() as nowhere,
        TemporaryDirectory() as folder,
        Node(Path(folder, "node"), dicomweb={"port": web_port}, sender=sender).process("receiver") as node,
        Orthanc(Path(folder, "orthanc"), settings=ORTHANC, plugins=plugins) as orthanc,
    ):
        for load in (warm_up, *loads):
            count += len(load.files)
            ours = send(load, way, Receiver("KUBNODE", node.port, web_port))
            indexed = ours + wait_for_rows(node.store, count)
            theirs = send(load, way, Receiver(orthanc.ae_title, orthanc.dicom_port, orthanc.http_port))
            floor = 0.0 if way == STOW else send(load, way, nowhere)
            if load is not warm_up:
                times[load.name, way].append(Seconds(ours, indexed, theirs, floor))
        held = len(list(node.store.spool.images.iterdir())), orthanc.get("/statistics")["CountInstances"]
        if set(held) != {count}:
            raise SystemExit("The node holds {} images and Orthanc {}".format(*held))


def print_times(title: str, times: Times) -> None:
    rows = []
    for (name, way), runs in sorted(times.items()):
        seconds = Seconds(*map(median, zip(*runs, strict=True)))
        cells = [f"{each:.2f}" if each else "" for each in seconds]
        rows.append((name, way, *cells, f"{seconds.orthanc / seconds.ours:.1f}"))
    header = ("Images", "By", "kubnode, s", "Until indexed, s", "Orthanc, s", "Floor, s", "Times as fast")
    report(title, header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--large", action=argparse.BooleanOptionalAction, default=True)
    options, data = parser.parse_args(), os.environ.get("KUBNODE_TEST_DATA")
    forget_site_settings()
    os.environ["TCP_NODELAY"] = "1"
    ways = [ONE, EIGHT, STOW] if (PLUGINS / DICOMWEB).exists() else [ONE, EIGHT]
    if STOW not in ways:
        print("STOW-RS is left out: Orthanc's DICOMweb plugin is not installed.")
    if not data:
        print("Real images are left out: KUBNODE_TEST_DATA is not set.")
    with TemporaryDirectory() as name:
        folder, film = Path(name), [make_phantom(spacing_mm=0.1).dataset()]
        warm_up, loads = slices(3, folder), [slices(SLICES, folder), films("films", film, FILMS, folder)]
        loads += real_loads(Path(data), folder) if data else []
        times: Times = defaultdict(list)
        for way in ways * options.runs:
            one_round(warm_up, loads, way, times)
        print_times(f"Receiving, median of {options.runs} runs", times)
        if options.large:
            times, many = defaultdict(list), slices(LARGE * SLICES, folder)
            for way in ways:
                one_round(warm_up, [many], way, times)
            one_round(warm_up, [films("films", film, LARGE * FILMS, folder)], EIGHT, times)
            print_times(f"Receiving {LARGE} times as many, one run", times)


if __name__ == "__main__":
    main()
