"""From a film's last byte in to its last result stored, through `kubnode serve` on loopback.

    python benchmarks/latency.py [--films 40]

Each film is another 4240 x 3480 phantom with three stones, and gets all four result types. The PACS is a
pynetdicom SCP in this process that writes and syncs each object. The baseline sends the same film and then
the same results straight to that PACS, with no node between, and is timed from the same byte.
"""

import argparse
import os
import platform
import threading
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import Dataset
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.pdu import P_DATA_TF

from kubnode.demo.node import running_node
from kubnode.demo.pacs import AE_TITLE, HOST, KINDS
from kubnode.jobs.spool import make_durable
from kubnode.network.sender import Sender, Verdict
from kubnode.network.transport import tune
from kubnode.phantom.kub import make_phantom


class Pacs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, Path] = {}  # of the latest film, by kind
        self.last_stored = 0.0
        self.released = threading.Event()
        self.entity = AE(AE_TITLE)
        self.entity.maximum_pdu_size = 2**17  # as DCMTK's largest
        for sop_class in (ComputedRadiographyImageStorage, *KINDS):
            self.entity.add_supported_context(sop_class, ExplicitVRLittleEndian)
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, lambda _: self.released.set()),
            (evt.EVT_CONN_OPEN, tune),
        ]
        server = self.entity.start_server((HOST, 0), block=False, evt_handlers=handlers)
        assert server is not None
        self.port: int = server.server_address[1]

    def _store(self, event: evt.Event) -> int:
        kind = KINDS.get(event.context.abstract_syntax, "film")
        self.files[kind] = self.folder / f"{kind}.dcm"
        self.files[kind].write_bytes(event.encoded_dataset())
        make_durable(self.files[kind])
        self.last_stored = time.perf_counter()
        return 0


def send(film: Dataset, called_ae: str, port: int) -> float:
    """Returns the time at which the last byte went out."""
    times: list[float] = []

    def note(event: evt.Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            times.append(time.perf_counter())

    entity = AE(AE_TITLE)
    entity.add_requested_context(film.SOPClassUID, ExplicitVRLittleEndian)
    handlers: list[evt.EventHandlerType] = [(evt.EVT_PDU_SENT, note), (evt.EVT_CONN_OPEN, tune)]
    association = entity.associate(HOST, port, ae_title=called_ae, evt_handlers=handlers)
    if association.send_c_store(film).get("Status") != 0:
        raise SystemExit(f"{called_ae} did not store the film")
    association.release()
    return times[-1]


def through_the_node(film: Dataset, port: int, pacs: Pacs) -> float:
    pacs.files.clear()
    pacs.released.clear()
    last_byte = send(film, "KUBNODE", port)
    if not pacs.released.wait(120):
        raise SystemExit("No result came back")
    return pacs.last_stored - last_byte


def without_the_node(film: Dataset, pacs: Pacs) -> float:
    results = list(pacs.files.values())
    last_byte = send(film, AE_TITLE, pacs.port)
    answers = Sender(calling_ae="KUBNODE", called_ae=AE_TITLE, host=HOST, port=pacs.port).store(results)
    if any(answer.verdict is not Verdict.STORED for answer in answers):
        raise SystemExit("The PACS did not store the results")
    return pacs.last_stored - last_byte


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=40)
    count = parser.parse_args().films
    node_s, baseline_s, results = [], [], Counter[str]()
    with TemporaryDirectory() as folder:
        pacs = Pacs(Path(folder))
        with running_node(pacs.port, Path(folder) / "node.log") as node:
            for seed in range(count):
                film = make_phantom(seed, spacing_mm=0.1).dataset()
                node_s.append(through_the_node(film, node.settings.port, pacs))
                results.update(pacs.files.keys())
                baseline_s.append(without_the_node(film, pacs))
        pacs.entity.shutdown()

    print(f"{count} films of {film.Rows} x {film.Columns}; {os.cpu_count()} cores, {platform.machine()}")
    print("results stored:", ", ".join(f"{number} {kind}" for kind, number in results.items()))
    print(f"{'seconds':<16}{'median':>8}{'95th':>8}{'first':>8}{'worst':>8}")
    for name, seconds in (("kubnode", node_s), ("plain C-STORE", baseline_s)):
        figures = (*np.percentile(seconds, [50, 95]), seconds[0], max(seconds))
        print(f"{name:<16}", *(f"{figure:8.2f}" for figure in figures), sep="")


if __name__ == "__main__":
    main()
