"""A stand-in PACS, which keeps in memory what it is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom import Dataset, uid
from pynetdicom import AE, evt

from kubnode.network.sender import RESULT_CLASSES

AE_TITLE = "DEMO-PACS"
HOST = "127.0.0.1"
KINDS = {sop_class: kind for kind, sop_class in RESULT_CLASSES.items()}


@dataclass(frozen=True)
class Pacs:
    port: int
    received: dict[str, list[Dataset]]  # by kind


@contextmanager
def running_pacs() -> Iterator[Pacs]:
    received: dict[str, list[Dataset]] = {}

    def keep(event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        received.setdefault(KINDS[dataset.SOPClassUID], []).append(dataset)
        return 0

    entity = AE(AE_TITLE)
    entity.maximum_pdu_size = 0  # unlimited
    for sop_class in KINDS:
        entity.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
    server = entity.start_server((HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server is not None
    try:
        yield Pacs(server.server_address[1], received)
    finally:
        entity.shutdown()
