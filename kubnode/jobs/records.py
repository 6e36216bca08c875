"""A job as people read it. Each field is the column of that name in `tables`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kubnode.jobs.tables import UNFINISHED, UNSENT, DeliveryState, JobState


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
    def settled(self) -> bool:
        """It has finished, and has nothing left to send."""
        return self.state not in UNFINISHED and all(each.state not in UNSENT for each in self.deliveries)


@dataclass(frozen=True)
class Image:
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
class Story:
    """One job in full."""

    job: Job
    images: tuple[Image, ...]
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Arriving:
    """A CT study with images that are in no job yet."""

    peer: str | None
    study_uid: str | None
    accession_number: str | None
    patient_id: str | None
    created_at: float
    last_image_at: float
    images: int
