"""`Archive`: the interface through which the node searches a peer and fetches from it, and the searches.

Archives cap their answers, sometimes silently, and ignore matching keys. So the searches here split a query
whose answer may be cut short, and match every answer again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Literal, Protocol

from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.net.ingest import Ingest
from kubnode.dicom.read.patient import PATIENT_KEYS, read_patient
from kubnode.patient import Patient

Level = Literal["STUDY", "SERIES", "IMAGE"]

SMALLEST_CAP = 2
SMALLEST_USUAL_CAP = 50
DAY_S = 86400

_STUDY_KEYS = ("StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "StudyDescription")
_SERIES_KEYS = ("SeriesInstanceUID", "Modality", "SeriesDescription", "NumberOfSeriesRelatedInstances")


class Archive(Protocol):
    """Not thread-safe, except for `interrupt`. `find` and `fetch` raise ArchiveError."""

    def find(self, level: Level, keys: Mapping[str, str]) -> Matches:
        """One Study Root query. `keys` are by keyword, and an empty one only asks for its value."""

    def fetch(self, series: Series, retrieval: Retrieval) -> None:
        """Returns once the archive has sent every instance of the series."""

    def probe(self) -> str | None:
        """Why it cannot be searched or fetched from, if so. No image is fetched."""

    def interrupt(self) -> None:
        """From another thread: end the request that is in progress, and any later one."""


class ArchiveError(Exception):
    """This request failed, and may succeed later. The message names no patient."""


class ArchiveUnavailable(ArchiveError):
    """No request can succeed now: the archive is down, or it refuses this node."""


class UnknownDestination(ArchiveUnavailable):
    """The archive cannot C-MOVE to this node until its admin adds the node's AE title."""


@dataclass(frozen=True)
class Matches:
    answers: list[Dataset]
    is_capped: bool = False  # the archive said that it has more


@dataclass(frozen=True)
class Retrieval:
    """Where a fetch puts its instances.

    C-GET and WADO-RS hand each one to `ingest`, with `number` as the `retrieval` of its ReceivedInstance.
    C-MOVE sends `number` as its Message ID, which the archive quotes to the node's SCP with each instance.
    """

    number: int
    ingest: Ingest


@dataclass(frozen=True)
class StudyQuery:
    """An empty field matches every study."""

    days: tuple[date, date] | None = None  # the first and the last
    accession_number: str = ""
    patient_id: str = ""
    study_uid: str = ""
    modality: str = ""
    seconds: tuple[int, int] = (0, DAY_S - 1)  # of the day; only splitting narrows it

    def keys(self) -> dict[str, str]:
        start, end = map(_time, self.seconds)
        # Some archives compare times as text, in which "1200" comes before "120000".
        times = f"{start.removesuffix('00').removesuffix('00')}-{end}.999999"
        return dict.fromkeys((*PATIENT_KEYS, *_STUDY_KEYS), "") | {
            "StudyDate": "-".join(f"{day:%Y%m%d}" for day in dict.fromkeys(self.days or ())),
            "StudyTime": "" if self.seconds == (0, DAY_S - 1) else times,
            "AccessionNumber": self.accession_number,
            "PatientID": self.patient_id,
            "StudyInstanceUID": self.study_uid,
            "ModalitiesInStudy": self.modality,
        }

    def matches(self, study: Study) -> bool:
        return (
            (not self.days or (study.day is not None and self.days[0] <= study.day <= self.days[1]))
            and self.accession_number.casefold() in ("", study.accession_number.casefold())
            and self.patient_id in ("", study.patient.id)
            and self.study_uid in ("", study.uid)
            and (not self.modality or not study.modalities or self.modality in study.modalities)
        )

    def halves(self) -> list[StudyQuery]:
        """By date, and within one day by time. Empty if it cannot be split."""
        if self.days is None:
            return []
        first, last = self.days
        if first < last:
            middle = first + timedelta((last - first).days // 2)
            return [replace(self, days=days) for days in ((first, middle), (middle + timedelta(1), last))]
        start, end = self.seconds
        half = (start + end) // 2
        return [replace(self, seconds=each) for each in ((start, half), (half + 1, end)) if start < end]


@dataclass(frozen=True)
class Study:
    uid: str
    day: date | None
    time: str  # as DICOM writes it
    accession_number: str
    description: str
    modalities: frozenset[str]  # empty if the archive does not say
    patient: Patient

    @staticmethod
    def of(answer: Dataset) -> Study:
        return Study(
            uid=tags.text(answer, "StudyInstanceUID"),
            day=tags.day(answer, "StudyDate"),
            time=tags.text(answer, "StudyTime").replace(":", ""),
            accession_number=tags.text(answer, "AccessionNumber"),
            description=tags.text(answer, "StudyDescription"),
            modalities=frozenset(filter(None, tags.term(answer, "ModalitiesInStudy").split("\\"))),
            patient=read_patient(answer),
        )


@dataclass(frozen=True)
class Series:
    study_uid: str
    uid: str
    modality: str = ""
    description: str = ""
    instances: int | None = None  # None if the archive does not say
    body_part: str = ""
    station: str = ""


@dataclass(frozen=True)
class FoundStudies:
    studies: list[Study]  # the oldest first
    is_complete: bool  # False if the archive capped an answer that could not be split


def find_studies(archive: Archive, query: StudyQuery) -> FoundStudies:
    """A silent cap is as long as the longest answer, so an answer of that length is split as well."""
    found: dict[str, Study] = {}
    waiting, longest, is_complete, longest_unsplit = [query], SMALLEST_CAP, True, 0
    while waiting:
        part = waiting.pop()
        matches = archive.find("STUDY", part.keys())
        studies = [Study.of(answer) for answer in matches.answers]
        found |= {study.uid: study for study in studies if study.uid and query.matches(study)}
        longest = max(longest, len(studies))
        if matches.is_capped or len(studies) == longest:
            halves = [] if studies and _ignores_range(part, studies) else part.halves()
            if part.days and not studies and not halves:
                raise ArchiveError("The archive refuses a search as too large, however narrow it is.")
            waiting += halves
            # A study with no time is in neither half of its day.
            is_covered = halves and (halves[0].days != part.days or all(study.time for study in studies))
            is_complete &= bool(is_covered) or not matches.is_capped
            longest_unsplit = longest_unsplit if is_covered else max(longest_unsplit, len(studies))
    is_complete &= not longest_unsplit == longest < len(found)  # it is then known to cap silently
    ordered = sorted(found.values(), key=lambda study: (study.day or date.min, study.time, study.uid))
    return FoundStudies(ordered, is_complete)


def find_series(archive: Archive, study_uid: str) -> list[Series]:
    keys = dict.fromkeys((*_SERIES_KEYS, "BodyPartExamined", "StationName"), "")
    matches = archive.find("SERIES", {"StudyInstanceUID": study_uid, **keys})
    if matches.is_capped:
        raise ArchiveError("The archive lists only some of the study's series.")
    found = [
        Series(
            study_uid,
            uid=tags.text(answer, "SeriesInstanceUID"),
            modality=tags.term(answer, "Modality"),
            description=tags.text(answer, "SeriesDescription"),
            instances=int(tags.number(answer, "NumberOfSeriesRelatedInstances") or 0) or None,
            body_part=tags.text(answer, "BodyPartExamined"),
            station=tags.text(answer, "StationName"),
        )
        for answer in _within(matches.answers, {"StudyInstanceUID": study_uid})
    ]
    return list({series.uid: series for series in found if series.uid}.values())


def list_instances(archive: Archive, series: Series) -> list[str]:
    """The SOP Instance UIDs of the whole series. Empty if the archive's list may be incomplete."""
    above = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
    try:
        matches = archive.find("IMAGE", {**above, "SOPInstanceUID": ""})
    except ArchiveError:  # not every archive answers at this level
        return []
    uids = list(dict.fromkeys(tags.text(each, "SOPInstanceUID") for each in _within(matches.answers, above)))
    is_whole = len(uids) >= series.instances if series.instances else len(uids) < SMALLEST_USUAL_CAP
    return uids if is_whole and all(uids) and not matches.is_capped else []


def patients_of_instance(archive: Archive, series: Series, sop_instance_uid: str) -> list[Patient]:
    """The patients under whom the archive holds the instance in that study. Empty if it is not there."""
    above = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
    matches = archive.find("IMAGE", {**above, "SOPInstanceUID": sop_instance_uid})
    if not any(
        tags.text(each, "SOPInstanceUID") == sop_instance_uid for each in _within(matches.answers, above)
    ):
        if matches.is_capped:
            raise ArchiveError("The archive lists only some of the series' instances.")
        return []
    answers = archive.find("STUDY", StudyQuery(study_uid=series.study_uid).keys()).answers
    patients = [read_patient(each) for each in answers if Study.of(each).uid == series.study_uid]
    if not patients:
        raise ArchiveError("The archive lists the instance, but not its study.")
    return patients


def _within(answers: Iterable[Dataset], uids: Mapping[str, str]) -> list[Dataset]:
    """An archive need not repeat the UIDs of the levels above."""
    return [each for each in answers if all(tags.text(each, key) in ("", uid) for key, uid in uids.items())]


def _ignores_range(query: StudyQuery, studies: list[Study]) -> bool:
    """A narrower range would then bring the same answer."""
    dates = StudyQuery(query.days)
    start, end = map(_time, query.seconds)
    return any(
        (study.day and not dates.matches(study))
        or (study.time and not start[: len(study.time)] <= study.time[:6] <= end)
        for study in studies
    ) or not any(study.time or query.seconds == dates.seconds for study in studies)


def _time(seconds: int) -> str:
    return f"{seconds // 3600:02}{seconds // 60 % 60:02}{seconds % 60:02}"
