"""A PACS that logs every store, and misbehaves on request."""

import csv
import hashlib
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, evt

from benchmarks.faults.plan import PacsFault
from kubnode.dicom.net.scu import RESULT_CLASSES
from kubnode.dicom.net.sockets import tune


class Stored(NamedTuple):
    study_uid: str
    patient_id: str
    sop_class_uid: str
    sop_instance_uid: str
    digest: str


class FaultyPacs:
    def __init__(self, port: int, log: Path) -> None:
        self.port, self._log = port, log
        self.shown = Counter[PacsFault]()  # how often the node met each mood; a closed port cannot count
        self._mood = PacsFault.DOWN
        self._lock = threading.Lock()
        self._entity = AE("PACS")
        self._entity.maximum_pdu_size = 2**20
        for sop_class in RESULT_CLASSES.values():
            self._entity.add_supported_context(sop_class, ExplicitVRLittleEndian)
        log.touch()

    def behave(self, mood: PacsFault) -> None:
        self._entity.require_calling_aet = ["ANOTHER" if mood is PacsFault.REJECTING else "KUBNODE"]
        if mood is PacsFault.DOWN:
            self._entity.shutdown()
        elif self._mood is PacsFault.DOWN:
            handlers: list[evt.EventHandlerType] = [
                (evt.EVT_CONN_OPEN, tune),
                (evt.EVT_REJECTED, lambda _: self.shown.update([PacsFault.REJECTING])),
                (evt.EVT_C_STORE, self._store),
            ]
            self._entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        self._mood = mood

    def stores(self) -> list[Stored]:
        with self._lock, self._log.open(newline="") as file:
            return [Stored(*row) for row in csv.reader(file)]

    def _store(self, event: evt.Event) -> int:
        mood = self._mood
        self.shown[mood] += 1
        if mood is PacsFault.FULL:
            return 0xA700
        if mood is PacsFault.SLOW:
            time.sleep(0.5)
        if mood is not PacsFault.ABORTING:
            result, digest = event.dataset, hashlib.sha256(event.encoded_dataset()).hexdigest()
            row = result.StudyInstanceUID, result.PatientID, result.SOPClassUID, result.SOPInstanceUID, digest
            with self._lock, self._log.open("a", newline="") as file:
                csv.writer(file).writerow(row)
        if mood in (PacsFault.ABORTING, PacsFault.FORGETFUL):
            event.assoc.abort()
        return 0
