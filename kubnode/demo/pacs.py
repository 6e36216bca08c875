"""A stand-in PACS, which keeps in memory what it is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom import Dataset, uid
from pynetdicom import AE, evt

AE_TITLE = "DEMO-PACS"
HOST = "127.0.0.1"
KINDS = {
    uid.SecondaryCaptureImageStorage: "sc",
    uid.SegmentationStorage: "seg",
    uid.ComprehensiveSRStorage: "sr",
    uid.GrayscaleSoftcopyPresentationStateStorage: "gsps",
}


@dataclass(frozen=True)
class Pacs:
    port: int
    received: dict[str, Dataset]  # by kind


@contextmanager
def running_pacs() -> Iterator[Pacs]:
    received: dict[str, Dataset] = {}

    def keep(event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        received[KINDS[dataset.SOPClassUID]] = dataset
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
