"""A job as people read it: its row, its deliveries and its timeline."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from kubnode.admin.wording import counted, result_name
from kubnode.store.tables import UNFINISHED, UNSENT, DeliveryState, JobState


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
    finished_at: float | None
    peer: str | None
    modality: str | None
    study_uid: str | None
    accession_number: str | None
    patient_id: str | None
    patient_name: str | None
    outcome: str | None
    summary: dict[str, Any] | None
    silent: bool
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
    last_image_at: float
    images: int


@dataclass(frozen=True)
class TimelineStep:
    subject: str
    state: str
    reason: str | None


def timeline(story: JobHistory) -> list[tuple[TimelineStep, list[float]]]:
    """Each step, and the times at which it was taken. A peer that is down for days leaves thousands."""
    deliveries = {delivery.id: delivery for delivery in story.job.deliveries}
    peers = {number: delivery.peer for number, delivery in deliveries.items()}
    steps: list[tuple[TimelineStep, list[float]]] = []
    going_round: dict[TimelineStep, list[float]] = {}  # since anything last came to an end
    for (peer, state, reason), group in groupby(
        story.events, lambda event: (peers.get(event.delivery_id or 0), event.state, event.reason)
    ):
        events = list(group)
        kinds = {deliveries[event.delivery_id].kind for event in events if event.delivery_id}
        what = result_name(min(kinds)) if len(kinds) == 1 else counted(len(kinds), "object")
        step = TimelineStep(f"{what} for {peer}" if peer else "Job", state, reason)
        if step not in going_round:
            steps.append((step, going_round.setdefault(step, [])))
        going_round[step].append(events[0].at)
        if state not in (*UNFINISHED, *UNSENT):
            going_round.clear()
    return steps
