"""A PACS in this process that writes and syncs each object, and notes when; and a node that sends to it."""

import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset
from pydicom.uid import AllTransferSyntaxes, ComputedRadiographyImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.pdu import P_DATA_TF

from kubnode.demo.servers import AE_TITLE, HOST, KINDS
from kubnode.dicom.net.sockets import tune
from kubnode.store.spool import make_durable
from tests.support.node import Node, peer
from tests.support.programs import wait_until

TIMEOUT_S = 120


class TimingPacs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, Path] = {}  # the latest of each kind
        self.stored = Counter[str]()
        self.last_stored = 0.0
        self.released = threading.Event()
        self.entity = AE(AE_TITLE)
        self.entity.maximum_pdu_size = 2**17  # as DCMTK's largest
        self.entity.add_supported_context(ComputedRadiographyImageStorage, list(AllTransferSyntaxes))
        for sop_class in KINDS:
            self.entity.add_supported_context(sop_class, ExplicitVRLittleEndian)
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, lambda _: self.released.set()),
            (evt.EVT_CONN_OPEN, tune),
        ]
        server = self.entity.start_server((HOST, 0), block=False, evt_handlers=handlers)
        assert server is not None
        self.port: int = server.server_address[1]

    def expect_results(self) -> None:
        self.files.clear()
        self.stored.clear()
        self.released.clear()

    def last_result(self, *, analysed: bool = True) -> float:
        """When it was stored. An image that was skipped would be timed as a quick one."""
        if not self.released.wait(TIMEOUT_S) or ("sr" in self.stored) != analysed:
            raise SystemExit(f"The results are not those expected: {dict(self.stored)}")
        return self.last_stored

    def close(self) -> None:
        self.entity.shutdown()

    def _store(self, event: evt.Event) -> int:
        kind = KINDS.get(event.context.abstract_syntax, "film")
        self.files[kind] = self.folder / f"{kind}.dcm"
        self.files[kind].write_bytes(event.encoded_dataset())
        make_durable(self.files[kind])
        self.last_stored = time.perf_counter()
        self.stored[kind] += 1
        return 0


@contextmanager
def default_node(pacs: TimingPacs, executable: str | None = None) -> Iterator[tuple[int, int]]:
    """Yields the port and process ID of `kubnode serve`, or of another release's, with default timings."""
    with TemporaryDirectory() as folder:
        node = Node(folder, console={"port": 0}, pacs=peer(AE_TITLE, pacs.port, results=list(KINDS.values())))
        command = [executable, "serve", "--config", node.file] if executable else node.command
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                wait_until(node.sender().echo, "the node", TIMEOUT_S)
                time.sleep(1)  # its console is still starting
                yield node.port, process.pid
            finally:
                process.terminate()


def send(images: Sequence[Dataset], called_ae: str, port: int, per_s: float = 1000) -> float:
    """On one association. Returns the time at which the last byte went out."""
    times: list[float] = []

    def note(event: evt.Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            times.append(time.perf_counter())

    entity = AE(AE_TITLE)
    entity.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    handlers: list[evt.EventHandlerType] = [(evt.EVT_PDU_SENT, note), (evt.EVT_CONN_OPEN, tune)]
    association = entity.associate(HOST, port, ae_title=called_ae, evt_handlers=handlers)
    started = time.perf_counter()
    for number, image in enumerate(images):
        time.sleep(max(started + number / per_s - time.perf_counter(), 0))
        if association.send_c_store(image).get("Status") != 0:
            raise SystemExit(f"{called_ae} did not store an image")
    association.release()
    return times[-1]
