"""Asks a peer where a result and its source image are filed now.

An empty answer alone proves nothing: the peer may never have held the image, or may not answer at the
level of instances. So it counts only beside an instance that the same peer does list.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from pydicom import Dataset
from sqlalchemy import Connection, RowMapping, select

from kubnode.dicom.net.query import Archive, Series, StudyQuery, patients_of_instance
from kubnode.dicom.read.identity import owner
from kubnode.dicom.write.series_uid import series_uid_of
from kubnode.patient import Patient, comparable_name
from kubnode.queue.withdrawal import SentResult
from kubnode.store.audit import digest
from kubnode.store.tables import DeliveryState, deliveries, instances, job_instances, jobs

_MORE_IDENTITY = ("PatientSex", "StudyID", "ReferringPhysicianName")


class FilingStatus(Enum):
    GONE = auto()  # the peer no longer lists the result
    RIGHTLY_FILED = auto()
    MISFILED = auto()
    INCONCLUSIVE = auto()


class Instance(NamedTuple):
    study_uid: str | None  # each is None once it has been purged
    series_uid: str | None
    uid: str | None


@dataclass(frozen=True)
class FilingQuery:
    result: SentResult
    later_job: RowMapping
    sources: list[Instance]
    later_instances: list[Instance]  # the later job's results at this peer, and then its sources
    later_sources: list[Instance]

    @classmethod
    def about(cls, connection: Connection, result: SentResult) -> FilingQuery:
        later = connection.execute(select(jobs).where(jobs.c.id == result.later_job)).mappings().one()
        theirs = select(deliveries).where(
            deliveries.c.job_id == later["id"], deliveries.c.peer == result.peer
        )
        sent = [row for row in connection.execute(theirs).mappings() if row["state"] == DeliveryState.SENT]
        later_sources = _sources(connection, later["id"])
        known = [_in_study(later["study_uid"], row) for row in sent[:1]] + later_sources
        return cls(result, later, _sources(connection, result.job["id"]), known, later_sources)

    @property
    def is_filed_alike(self) -> bool:
        return self.result.job["filing"] is not None and self.result.job["filing"] == self.later_job["filing"]

    def ask(self, archive: Archive) -> FilingStatus:
        """Raises ArchiveError."""
        later_uid = self.later_job["study_uid"]
        study_uid = self.result.job["study_uid"] or (later_uid if self.is_filed_alike else None)
        studies = filter(None, dict.fromkeys([study_uid, later_uid]))  # it may have moved with its image
        objects = [_in_study(uid, row) for uid in studies for row in self.result.objects]
        if not study_uid or not all(map(all, objects)):
            return FilingStatus.INCONCLUSIVE
        if not _holds_any(archive, objects):
            return (
                FilingStatus.GONE if _holds_any(archive, self.later_instances) else FilingStatus.INCONCLUSIVE
            )
        return self._ask_about_source(archive) if self.result.possibly_misfiled else FilingStatus.INCONCLUSIVE

    def identity_at(self, archive: Archive) -> Dataset | None:
        """The patient and study of the result, if the peer still has them exactly as they were."""
        for uid in filter(None, dict.fromkeys([self.result.job["study_uid"], self.later_job["study_uid"]])):
            keys = StudyQuery(study_uid=uid).keys() | dict.fromkeys(_MORE_IDENTITY, "")
            for answer in archive.find("STUDY", keys).answers:
                if digest(*owner(answer)) == self.result.job["filing"]:
                    return answer
        return None

    def _ask_about_source(self, archive: Archive) -> FilingStatus:
        job = self.result.job
        if not self.sources or not all(map(all, self.sources)):
            return FilingStatus.INCONCLUSIVE
        patients = {
            _comparable(each.id, each.name) for one in self.sources for each in _patients(archive, one)
        }
        own, later = (_comparable(each["patient_id"], each["patient_name"]) for each in (job, self.later_job))
        if patients == {own}:
            return FilingStatus.RIGHTLY_FILED
        if patients:  # under any other name, the peer may only have changed how it writes the same patient
            return (
                FilingStatus.MISFILED
                if patients == {later} and later[0] != own[0]
                else FilingStatus.INCONCLUSIVE
            )
        keeps_images = job["peer"] == self.result.peer or _holds_any(archive, self.later_sources)
        return FilingStatus.MISFILED if keeps_images else FilingStatus.INCONCLUSIVE


def _sources(connection: Connection, job_id: int) -> list[Instance]:
    """The film, or a series' first and last slice."""
    uids = select(instances.c.study_uid, instances.c.series_uid, instances.c.sop_instance_uid)
    theirs = uids.join(job_instances).where(job_instances.c.job_id == job_id).order_by(instances.c.id)
    found = [Instance(*row) for row in connection.execute(theirs)]
    return found[:1] + found[1:][-1:]


def _in_study(study_uid: str | None, delivery: RowMapping) -> Instance:
    uid = delivery["sop_instance_uid"]
    return Instance(study_uid, series_uid_of(delivery["result_key"], delivery["kind"], uid), uid)


def _patients(archive: Archive, instance: Instance) -> list[Patient]:
    study_uid, series_uid, uid = instance
    if not (study_uid and series_uid and uid):
        return []
    return patients_of_instance(archive, Series(study_uid, series_uid), uid)


def _holds_any(archive: Archive, candidates: list[Instance]) -> bool:
    return any(_patients(archive, each) for each in candidates)


def _comparable(patient_id: str | None, name: str | None) -> tuple[str, str]:
    return patient_id or "", comparable_name(name or "")
