"""A PACS in this process that writes and syncs each object, and notes when."""

import threading
import time
from collections import Counter
from pathlib import Path

from pydicom.uid import AllTransferSyntaxes, ComputedRadiographyImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt

from kubnode.demo.servers import AE_TITLE, HOST, KINDS
from kubnode.dicom.net.sockets import tune
from kubnode.store.spool import make_durable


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
