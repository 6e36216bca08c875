"""Turns what was chosen of a quiet CT study into jobs, in one transaction, and only what is new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, RowMapping, select, update

from kubnode.jobs import audit
from kubnode.jobs.arrivals import add_job, skip_jobs
from kubnode.jobs.store import Store
from kubnode.jobs.studies import Image, QuietStudy
from kubnode.jobs.tables import JobState, instances, job_instances, jobs, studies


@dataclass(frozen=True)
class Series:
    """The images of one job."""

    images: tuple[Image, ...]
    slices: int
    related: frozenset[str] = frozenset()  # the UID digests of every reconstruction of this acquisition
    reason: str | None = None  # for skipping it
    announce: bool = False  # it is skipped, and the study is to say so

    @property
    def needs_a_worker(self) -> bool:
        return self.reason is None or self.announce

    @property
    def ids(self) -> set[int]:
        return {image.id for image in self.images}

    @property
    def digests(self) -> set[str]:
        return {image.uid_digest for image in self.images}


@dataclass(frozen=True)
class EarlierJob:
    row: RowMapping
    ids: set[int]
    digests: set[str]


def close_study(
    store: Store, study: QuietStudy, chosen: Sequence[Series], *, gaps: bool = False
) -> list[int]:
    """Returns the new jobs. With `gaps` the study comes up again at its deadline.

    Nothing happens if an image has come since the study was read, or another receiver was quicker.
    """
    unchanged = update(studies).where(studies.c.id == study.id, studies.c.due_at == study.due_at)
    closing = unchanged.values(due_at=studies.c.deadline_at if gaps else None).returning(studies.c.request)
    added = []
    with store.engine.begin() as connection:
        if (request := connection.scalar(closing)) is None:
            return []
        lineage = _known_lineage(connection, study.id) or audit.digest("study", request["study_uid"])
        values = request | {"study_id": study.id, "lineage": lineage}
        earlier = _earlier_jobs(connection, lineage)
        own = [job for job in earlier if job.row["study_id"] == study.id]
        for series in chosen:
            if series.needs_a_worker and (first := _resent_part_of(series, earlier, values)):
                reason = f"A resend of part of a study that job {first} has analysed."
                series = replace(series, reason=reason, announce=False)
            if _is_new(series, own):
                added.append(_add(connection, series, earlier, values))
    return added


def _known_lineage(connection: Connection, study_id: int) -> str | None:
    """A series that is moved to the right patient's study keeps only its images' UIDs."""
    digests = select(instances.c.uid_digest).where(instances.c.study_id == study_id).correlate(None)
    copies = select(instances.c.id).where(instances.c.uid_digest.in_(digests))
    theirs = select(job_instances.c.job_id).where(job_instances.c.instance_id.in_(copies))
    rows = connection.execute(select(jobs).where(jobs.c.id.in_(theirs)).order_by(jobs.c.id)).all()
    own = [row.lineage for row in rows if row.study_id == study_id]
    return next(iter(own or [row.lineage for row in rows if row.study_id is not None]), None)


def _earlier_jobs(connection: Connection, lineage: str) -> list[EarlierJob]:
    ids: dict[int, set[int]] = defaultdict(set)
    digests: dict[int, set[str]] = defaultdict(set)
    members = select(jobs.c.id, instances.c.id, instances.c.uid_digest).select_from(
        jobs.join(job_instances).join(instances)
    )
    for job_id, instance_id, uid_digest in connection.execute(members.where(jobs.c.lineage == lineage)):
        ids[job_id].add(instance_id)
        digests[job_id].add(uid_digest)
    rows = connection.execute(select(jobs).where(jobs.c.lineage == lineage).order_by(jobs.c.id)).mappings()
    return [EarlierJob(row, ids[row["id"]], digests[row["id"]]) for row in rows]


def _is_new(series: Series, own: list[EarlierJob]) -> bool:
    if series.reason is not None:
        return not series.ids <= set[int]().union(*(job.ids for job in own))
    # Only a job that was to be analysed has `related`. One that a later job has overtaken counts no more.
    analysed = [job for job in own if job.row["related"] is not None]
    overtaken = {job_id for job in analysed for job_id in job.row["related"]}
    return not any(job.ids == series.ids and job.row["id"] not in overtaken for job in analysed)


def _add(connection: Connection, series: Series, earlier: list[EarlierJob], values: dict[str, Any]) -> int:
    images = {image.id: image.caller for image in series.images}
    values = values | {"slices": series.slices}
    if not series.needs_a_worker:
        return add_job(connection, images, **values | {"skip": series.reason})
    # A "Not analysed" for the whole study gives way to whatever comes after it.
    related = [
        job.row
        for job in earlier
        if job.row["related"] is not None and (job.digests & series.related or job.row["objection"])
    ]
    ids = [row["id"] for row in related]
    job_id = add_job(connection, images, **values, related=ids, objection=series.reason)
    if not values["skip"]:
        overtaken = [row["id"] for row in related if row["study_id"] == values["study_id"]]
        skip_jobs(
            connection, overtaken, f"More images came, and job {job_id} takes its place.", replaced_by=job_id
        )
    return job_id


def _resent_part_of(series: Series, earlier: list[EarlierJob], values: dict[str, Any]) -> int | None:
    """Once a study's files are gone, a part of it must not be taken for the whole and get a result."""
    before = [
        job
        for job in earlier
        if job.row["study_id"] != values["study_id"]
        and (job.row["filing"], job.row["silent"]) == (values["filing"], values["silent"])
        and values["routes"].keys() <= job.row["routes"].keys()
    ]
    standing = [job for job in before if job.row["related"] is not None and not job.row["replaced_by"]]
    if any(job.digests == series.digests for job in standing):
        return None  # only its pixels can tell a resend from a correction
    if not series.digests <= set[str]().union(*(job.digests for job in before)):
        return None
    return next((job.row["id"] for job in standing if job.row["state"] == JobState.DONE), None)
