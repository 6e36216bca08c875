"""What becomes of a radiograph that has been received: a job, unless it is one of our own results."""

from __future__ import annotations

import errno
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog
from pydicom import dcmread
from pydicom.dataset import Dataset
from sqlalchemy.exc import SQLAlchemyError

from kubnode.config import Config
from kubnode.jobs.arrivals import Instance, Subject, queue_radiograph
from kubnode.jobs.store import Store, describe
from kubnode.network.receiver import Arrival
from kubnode.results.origin import is_own_result

log = structlog.get_logger()


@dataclass(frozen=True)
class Intake:
    config: Config
    store: Store
    on_queued: Callable[[], None]

    def keep(self, arrival: Arrival) -> None:
        caller = arrival.caller
        header, is_own = _read_header(arrival.file)
        if is_own:
            arrival.file.unlink()
            log.info("dropped: our own result", calling_ae=caller.ae_title)
            return
        instance = Instance(
            peer=caller.peer,
            calling_ae=caller.ae_title,
            address=caller.address,
            sop_class_uid=arrival.sop_class_uid,
            sop_instance_uid=_printable(arrival.sop_instance_uid),
            series_uid=_text(header, "SeriesInstanceUID"),
            study_uid=_text(header, "StudyInstanceUID"),
        )
        subject = Subject(
            modality=_text(header, "Modality"),
            patient_id=_text(header, "PatientID"),
            patient_name=_text(header, "PatientName"),
            accession_number=_text(header, "AccessionNumber"),
        )
        try:
            job_id = queue_radiograph(
                self.store, arrival.file, instance, subject, self.config.routes(caller.peer)
            )
        except SQLAlchemyError as error:
            log.error("database fault", task="intake", reason=describe(error))
            raise OSError(errno.EAGAIN, "The database is not available") from error
        log.info("job queued", job=job_id, calling_ae=caller.ae_title, image=instance.sop_instance_uid)
        self.on_queued()


def _read_header(file: Path) -> tuple[Dataset, bool]:
    """The header, and whether it is our own. One that cannot be read still makes a job, which says why."""
    with suppress(Exception):  # pydicom raises errors of any type on damaged bytes
        header = dcmread(file, stop_before_pixels=True, defer_size=2**16)
        return header, is_own_result(header)
    return Dataset(), False


def _text(header: Dataset, keyword: str) -> str | None:
    with suppress(Exception):  # as above: a value is parsed only when it is asked for
        return _printable(str(header.get(keyword) or ""))
    return None


def _printable(text: str) -> str | None:
    """Postgres takes no NUL, and indexes no long value."""
    return "".join(character if character.isprintable() else " " for character in text[:256]).strip() or None
