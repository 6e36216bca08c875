"""A DICOMweb archive that takes results, holds old studies for a backfill, and misbehaves on request."""

import hashlib
import threading
import time
from collections import Counter
from datetime import date, timedelta
from io import BytesIO
from urllib.parse import urlsplit

from pydicom import Dataset, dcmread

from benchmarks.faults.pacs import Stored
from benchmarks.faults.plan import PacsFault
from kubnode.phantom.kub import make_phantom
from tests.support.web import CONTENT_TYPE, Call, WebServer, encoded, multipart, stow_answer

OLD_DAYS = date(2001, 1, 1), date(2001, 12, 31)
LISTED = ("StudyInstanceUID", "StudyDate", "SeriesInstanceUID", "Modality", "PatientID")

Answer = tuple[object, ...] | None


class FaultyCloud:
    def __init__(self, seed: int, old_studies: int) -> None:
        self.stores: list[Stored] = []
        self.shown = Counter[PacsFault]()  # how often a delivery met each fault
        self.old_studies: dict[str, Dataset] = {}
        body = make_phantom(seed, spacing_mm=0.8)
        for number in range(old_studies):
            film, day = body.dataset(), f"{OLD_DAYS[0] + timedelta(number % 365):%Y%m%d}"
            film.PatientID, film.StudyDate = f"OLD-{number}", day
            self.old_studies[film.StudyInstanceUID] = film
        self._mood, self._server = PacsFault.DOWN, WebServer(self._answer)
        self.url: str = self._server.url
        self._asked_for: list[str] = []
        self._released, self._changed = 0, threading.Condition()

    def behave(self, mood: PacsFault) -> None:
        was_down, is_down = self._mood is PacsFault.DOWN, mood is PacsFault.DOWN
        if was_down and not is_down:
            self._server.__enter__()
        elif is_down and not was_down:
            self._server.__exit__()
        self._mood = mood

    def release_a_study(self) -> None:
        """A retrieval waits for this, so that the backfill lasts as long as the faults."""
        with self._changed:
            self._released += 1
            self._changed.notify_all()

    def close(self) -> None:
        self.behave(PacsFault.DOWN)

    def _answer(self, call: Call) -> Answer:
        self._server.calls.clear()
        match urlsplit(call.path).path.split("/")[3:]:
            case [] if call.body:
                return self._store(call)
            case []:  # it ignores every matching key
                return 200, [_listed(film) for film in self.old_studies.values()]
            case [study, "series"]:
                return 200, [_listed(self.old_studies[study])]
            case [study, "series", _]:
                return self._retrieve(study)
        return 404, b""

    def _store(self, call: Call) -> Answer:
        if not (files := call.files):
            return 200, {}
        mood = self._mood
        self.shown[mood] += 1
        if mood is PacsFault.REJECTING:
            return 401, b""
        if mood is PacsFault.ABORTING:
            return None
        if mood is PacsFault.SLOW:
            time.sleep(0.5)
        offered = [_stored(file) for file in files]
        count = len(offered) // 2 if mood is PacsFault.FULL else len(offered)
        self.stores += offered[:count]
        uids = [each.sop_instance_uid for each in offered]
        answer = stow_answer(uids[:count], dict.fromkeys(uids[count:], 0xA700))
        return None if mood is PacsFault.FORGETFUL else (202 if uids[count:] else 200, answer)

    def _retrieve(self, study: str) -> Answer:
        with self._changed:
            if study not in self._asked_for:
                self._asked_for.append(study)
            self._changed.wait_for(lambda: self._asked_for.index(study) < self._released)
        if self._mood in (PacsFault.REJECTING, PacsFault.FULL):
            return 401 if self._mood is PacsFault.REJECTING else 503, b""
        body = multipart(encoded(self.old_studies[study]))
        is_cut = self._mood in (PacsFault.ABORTING, PacsFault.FORGETFUL)
        return 200, body[: len(body) // 2] if is_cut else body, {"Content-Type": CONTENT_TYPE}


def _stored(file: bytes) -> Stored:
    result, digest = dcmread(BytesIO(file)), hashlib.sha256(file).hexdigest()
    return Stored(
        result.StudyInstanceUID, result.PatientID, result.SOPClassUID, result.SOPInstanceUID, digest
    )


def _listed(film: Dataset) -> dict[str, object]:
    return {f"{film[key].tag:08X}": {"vr": film[key].VR, "Value": [film[key].value]} for key in LISTED}
