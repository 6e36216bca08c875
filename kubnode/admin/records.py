"""A job as people read it: its row, its deliveries, its timeline and its JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from kubnode.admin.wording import HL7_WITHDRAWAL, counted, json_time, result_name
from kubnode.report.dictation import report_text
from kubnode.store.tables import HL7_MESSAGE, REJECTION_NOTE, UNFINISHED, UNSENT, DeliveryState, JobState

INTERNAL_FIELDS = {"summary", "folder", "objects", "study_id", "related", "job_id", "due_at"}


@dataclass(frozen=True)
class Delivery:
    id: int
    job_id: int
    peer: str
    kind: str
    sop_instance_uid: str
    state: DeliveryState
    reason: str | None
    failures: int
    due_at: float
    finished_at: float | None
    replaced_by: int | None
    removed_at: float | None


@dataclass(frozen=True)
class Job:
    id: int
    state: JobState
    reason: str | None
    created_at: float
    due_at: float
    finished_at: float | None
    peer: str | None
    modality: str | None
    study_uid: str | None
    accession_number: str | None
    patient_id: str | None
    patient_name: str | None
    study_date: str | None
    study_description: str | None
    outcome: str | None
    summary: dict[str, Any] | None
    silent: bool
    backfill_id: int | None
    compares: int | None  # for a comparison: the job of the later images
    review: str | None
    review_note: str | None
    replaced_by: int | None
    study_id: int | None
    related: list[int] | None
    folder: str | None
    objects: dict[str, str] | None
    cleared_at: float | None
    purged_at: float | None
    deliveries: tuple[Delivery, ...]

    @property
    def stones(self) -> list[dict[str, Any]]:
        """As in findings.json."""
        return list((self.summary or {}).get("stones", ()))

    @property
    def comparison(self) -> dict[str, Any] | None:
        """As in comparison.json."""
        return (self.summary or {}).get("comparison")

    @property
    def report(self) -> str | None:
        """Made from its entry of findings.json, since older releases stored no report."""
        if self.comparison:
            return str(self.comparison["report"])
        has_entry = self.finished_at and self.summary and self.summary.get("model")
        return report_text(self.summary or {}) if has_entry else None

    @property
    def results(self) -> list[Delivery]:
        """Its deliveries, without the notes that withdraw them."""
        return [each for each in self.deliveries if each.kind != REJECTION_NOTE]

    def name_of(self, delivery: Delivery) -> str:
        by_hl7 = any(each.kind == HL7_MESSAGE and each.peer == delivery.peer for each in self.deliveries)
        return HL7_WITHDRAWAL if by_hl7 and delivery.kind == REJECTION_NOTE else result_name(delivery.kind)

    @property
    def in_a_trial(self) -> bool:
        """A backfill's job may be silent too."""
        return self.silent and self.backfill_id is None and self.compares is None

    @property
    def silence(self) -> str | None:
        """What keeps its results from being sent."""
        return None if not self.silent else "silent backfill" if self.backfill_id else "silent trial"

    @property
    def settled(self) -> bool:
        """It has finished, and has nothing left to send."""
        return self.state not in UNFINISHED and all(each.state not in UNSENT for each in self.deliveries)


@dataclass(frozen=True)
class ImageRecord:
    received_at: float
    calling_ae: str
    address: str
    size_bytes: int
    sop_class_uid: str
    sop_instance_uid: str | None
    series_uid: str | None


@dataclass(frozen=True)
class Event:
    at: float
    delivery_id: int | None
    state: str
    reason: str | None


@dataclass(frozen=True)
class JobHistory:
    """One job in full."""

    job: Job
    images: tuple[ImageRecord, ...]
    events: tuple[Event, ...]


@dataclass(frozen=True)
class ArrivingStudy:
    """A CT study with images that are in no job yet."""

    peer: str | None
    study_uid: str | None
    accession_number: str | None
    patient_id: str | None
    created_at: float
    patient_name: str | None
    study_date: str | None
    study_description: str | None
    last_image_at: float
    due_at: float
    deadline_at: float
    images: int


@dataclass(frozen=True)
class TimelineStep:
    subject: str
    state: str
    reason: str | None


def timeline(history: JobHistory) -> list[tuple[TimelineStep, list[float]]]:
    """Each step, and the times at which it was taken. A peer that is down for days leaves thousands."""
    deliveries = {delivery.id: delivery for delivery in history.job.deliveries}
    peers = {number: delivery.peer for number, delivery in deliveries.items()}
    steps: list[tuple[TimelineStep, list[float]]] = []
    repeating: dict[TimelineStep, list[float]] = {}  # the steps since the last final state
    for (peer, state, reason), group in groupby(
        history.events, lambda event: (peers.get(event.delivery_id or 0), event.state, event.reason)
    ):
        events = list(group)
        names = {history.job.name_of(deliveries[event.delivery_id]) for event in events if event.delivery_id}
        what = min(names) if len(names) == 1 else counted(len(names), "object")
        step = TimelineStep(f"{what} for {peer}" if peer else "Job", state, reason)
        if step not in repeating:
            steps.append((step, repeating.setdefault(step, [])))
        repeating[step].append(events[0].at)
        if state not in (*UNFINISHED, *UNSENT):
            repeating.clear()
    return steps


def study_status(jobs: Sequence[Job]) -> str:
    """One word for all the jobs of a study. Its results do not wait for a comparison."""
    current = [job for job in jobs if job.replaced_by is None and job.compares is None]
    states = {job.state for job in current}
    sent = {delivery.state for job in current for delivery in job.deliveries}
    if not states.isdisjoint(UNFINISHED):
        return "analysing"
    if not sent.isdisjoint(UNSENT):
        return "sending"
    if JobState.FAILED in states:
        return "failed"
    if DeliveryState.REFUSED in sent:
        return "refused"
    return "done" if JobState.DONE in states else "skipped" if current else "replaced"


def job_json(job: Job) -> dict[str, Any]:
    deliveries = list(map(as_json, job.deliveries))
    return as_json(job) | {"deliveries": deliveries, "findings": job.summary, "report": job.report}


def history_json(history: JobHistory) -> dict[str, Any]:
    images, events = list(map(as_json, history.images)), list(map(as_json, history.events))
    return job_json(history.job) | {"images": images, "events": events}


def as_json(record: object) -> dict[str, Any]:
    """A record's fields, except the internal ones. Times are in UTC."""
    return {
        key: json_time(value) if key == "at" or key.endswith("_at") else value
        for key, value in vars(record).items()
        if key not in INTERNAL_FIELDS
    }
