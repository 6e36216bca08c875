"""A comparison in `kubnode serve`, once its prior has arrived from Orthanc; and a live film meanwhile.

    KUBNODE_TEST_DATA=DIR python -m benchmarks.compare [--films 3] [--slices 600]

Each pair is of one patient. The earlier study is in Orthanc, and the later one is sent to the node. The time
runs from the arrival of the prior's last image to the comparison's last object stored in Orthanc. The real
films are enlarged to 4240 rows, and each is compared with a shifted copy. The real CT is compared with
itself, under other UIDs. Last, a live film is sent during one more comparison of the CT phantoms.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import generate_uid
from sqlalchemy import ColumnElement, func, select

from benchmarks.environment import forget_site_settings
from benchmarks.latency import LARGE_MM, films, through_the_node
from benchmarks.pacs import TimingPacs
from benchmarks.real_films import real_films
from benchmarks.report import report
from kubnode.demo.run import save_series
from kubnode.demo.servers import AE_TITLE, KINDS
from kubnode.phantom.ct import WHOLE_SPAN_MM, make_ct_phantom
from kubnode.phantom.kub import THREE_STONES, make_phantom
from kubnode.store.tables import deliveries, instances, jobs, prior_searches
from tests.support.node import Node, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, wait_until

Pair = tuple[Sequence[Dataset], Sequence[Dataset]]  # the earlier study's images, and the later one's


def as_study(images: Sequence[Dataset], patient: str, day: str) -> Sequence[Dataset]:
    study, series = generate_uid(), generate_uid()
    for image in images:
        image.PatientID, image.PatientName, image.StudyDate = patient, "Bench^Mark", day
        image.StudyInstanceUID, image.SeriesInstanceUID = study, series
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    return images


def phantom_films(count: int) -> Iterator[Pair]:
    for seed in range(100, 100 + count):
        earlier, later = (make_phantom(seed, stones, LARGE_MM) for stones in (THREE_STONES[:2], THREE_STONES))
        yield [earlier.dataset()], [later.dataset()]


def shifted_films(count: int, earlier: Iterator[Dataset], later: Iterator[Dataset]) -> Iterator[Pair]:
    for _, first, second in zip(range(count), earlier, later, strict=False):
        second.PixelData = np.roll(second.pixel_array, 20, axis=1).tobytes()
        yield [first], [second]


def compare(
    node: Node, orthanc: Orthanc, pair: Pair, meanwhile: Callable[[], object] | None = None
) -> float | None:
    """None if the model does not accept the later study."""
    patient = generate_uid()[-16:]
    for image in as_study(pair[0], patient, "20200101"):
        orthanc.store(image)
    with TemporaryDirectory() as folder:
        files = save_series(list(as_study(pair[1], patient, time.strftime("%Y%m%d"))), Path(folder))
        for first in range(0, len(files), 200):
            node.sender().store(files[first : first + 200])
    own = jobs.c.patient_id == patient
    comparison = own & jobs.c.compares.is_not(None)

    def value(column: ColumnElement[Any], where: Sequence[ColumnElement[bool]]) -> Any:
        with node.store.reading() as connection:
            return connection.scalar(select(column).where(*where))

    def wait_for(condition: Callable[[], object]) -> Any:
        return wait_until(condition, "the node", 300)

    if wait_for(lambda: value(jobs.c.outcome, where=[own])) in ("skipped", "failed"):
        return None
    its_search = prior_searches.c.job_id == value(func.min(jobs.c.id), where=[own])
    fetched = instances.c.search_id == wait_for(lambda: value(prior_searches.c.id, where=[its_search]))
    wait_for(lambda: value(jobs.c.id, where=[comparison]))
    arrived = value(func.max(instances.c.received_at), where=[fetched])
    if meanwhile:
        meanwhile()
    sent = [comparison, deliveries.c.job_id == jobs.c.id, deliveries.c.state == "sent"]
    return float(wait_for(lambda: value(func.max(deliveries.c.finished_at), where=sent)) - arrived)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=3, help="pairs of each kind")
    parser.add_argument("--slices", type=int, default=600)
    options = parser.parse_args()
    real_pairs = shifted_films(options.films, real_films(LARGE_MM), real_films(LARGE_MM))
    real_ct = sorted(Path(os.environ["KUBNODE_TEST_DATA"], "ct-series", "kits-noncontrast").glob("*.dcm"))
    forget_site_settings()
    os.environ["TCP_NODELAY"] = "1"  # for Orthanc
    slice_mm = (WHOLE_SPAN_MM[1] - WHOLE_SPAN_MM[0]) / options.slices
    scan, port, (live_film,) = make_ct_phantom(slice_mm=slice_mm), free_port(), films(1)

    def ct_phantoms(change_hu: int) -> Iterator[Pair]:
        """Equal pixels would count as a corrected copy."""
        pair = scan.datasets(), scan.datasets()
        for change, images in enumerate(pair, change_hu):
            images[0].PixelData = (images[0].pixel_array + change).tobytes()
        yield pair

    loads = {
        "Phantom films, 4240 x 3480": phantom_films(options.films),
        "Real films, 4240 rows": real_pairs,
        f"A real CT of {len(real_ct)} slices": [([*map(dcmread, real_ct)], [*map(dcmread, real_ct)])],
        f"CT phantoms of {options.slices} slices": ct_phantoms(1),
    }
    with (
        TemporaryDirectory() as name,
        Orthanc(Path(name, "orthanc"), modalities={"node": ("KUBNODE", port)}) as orthanc,
        closing(TimingPacs(Path(name))) as pacs,
        Node(
            Path(name, "node"),
            port=port,
            node={"quiet_s": 2},
            console={"port": 0},
            pacs=peer(orthanc.ae_title, orthanc.dicom_port, priors=True),
            live=peer(AE_TITLE, pacs.port, results=list(KINDS.values())),
        ).process() as node,
    ):
        wait_until(lambda: node.log().count("model loaded") == 2, "both inference processes")
        timed = {load: [compare(node, orthanc, pair) for pair in pairs] for load, pairs in loads.items()}
        live = timed["A live film during a CT comparison"] = []
        pair = next(ct_phantoms(3))
        compare(node, orthanc, pair, lambda: live.append(through_the_node(live_film, port, pacs)))
    known = {load: list(filter(None, seconds)) for load, seconds in timed.items()}
    rows = [
        [load, len(each), f"{median(each):.2f}", f"{max(each):.2f}"] for load, each in known.items() if each
    ]
    report(
        "Seconds from the prior's arrival to the comparison stored",
        ["Studies", "Runs", "Median", "Slowest"],
        rows,
    )


if __name__ == "__main__":
    main()
