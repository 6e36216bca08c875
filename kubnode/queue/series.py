"""Turns what was chosen of a quiet CT study into jobs, only what is new, and lets a partial one wait."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, RowMapping, insert, literal, select, update

from kubnode.queue.jobs import Attempt, add_job, skip_jobs
from kubnode.queue.leases import JOBS
from kubnode.queue.partial import WAITING, has_slices_elsewhere, is_partial_negative
from kubnode.queue.studies import ImageKey, QuietStudy, StudyImage, StudyTimeouts, expect_more, image_key
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import UNFINISHED, JobState, Now, instances, job_instances, jobs, studies


@dataclass(frozen=True)
class ChosenSeries:
    """The images of one job."""

    images: tuple[StudyImage, ...]
    slices: int
    related: frozenset[ImageKey] = frozenset()  # of every reconstruction of this acquisition
    reason: str | None = None  # for skipping it
    announce: bool = False  # it is skipped, and the study is to say so

    @property
    def needs_a_worker(self) -> bool:
        return self.reason is None or self.announce

    @property
    def ids(self) -> set[int]:
        return {image.id for image in self.images}

    @property
    def keys(self) -> set[ImageKey]:
        return {image.key for image in self.images}


@dataclass(frozen=True)
class EarlierJob:
    row: RowMapping
    ids: set[int]
    keys: set[ImageKey]

    def held(self, keys: Set[ImageKey], filing: str | None) -> set[ImageKey]:
        """Those of them that it had. A series that is moved to another patient may get a new UID."""
        if filing == self.row["filing"] and all(series for series, _ in self.keys):
            return self.keys & set(keys)
        uids = {uid for _, uid in self.keys}
        return {key for key in keys if key[1] in uids}

    @property
    def is_waiting(self) -> bool:
        return bool(self.row["state"] == JobState.QUEUED and self.row["reason"] == WAITING)


def close_study(
    store: Store, study: QuietStudy, chosen: Sequence[ChosenSeries], *, gaps: bool = False
) -> list[int]:
    """Returns the new jobs. With `gaps` the study comes up again at its deadline.

    Nothing happens if an image has come since the study was read, or another receiver was quicker.
    """
    unchanged = update(studies).where(studies.c.id == study.id, studies.c.due_at == study.due_at)
    closing = (
        unchanged.values(due_at=studies.c.deadline_at)
        if gaps
        else unchanged.values(due_at=None, interrupted=False)
    )
    added = []
    with store.engine.begin() as connection:
        if (request := connection.scalar(closing.returning(studies.c.request))) is None:
            return []
        lineage = _known_lineage(connection, study.id) or audit.digest("study", request["study_uid"])
        values = request | {"study_id": study.id, "lineage": lineage}
        earlier = _earlier_jobs(connection, lineage)
        own = [job for job in earlier if job.row["study_id"] == study.id]
        announced = {key for series in chosen if series.announce for key in series.keys}
        for series in chosen:
            if series.needs_a_worker and (first := _resent_part_of(series, earlier, values)):
                reason = f"A resend of part of a study that job {first} has analysed."
                series = replace(series, reason=reason, announce=False)
            if _is_new(series, own):
                added.append(_add(connection, series, earlier, announced, values))
        if added:
            _revise_negatives(connection, [job for job in earlier if job.row["study_id"] != study.id])
            _make_way(connection, lineage)
    return added


def wait_for_the_rest(store: Store, attempt: Attempt, patience: StudyTimeouts) -> bool:
    """Put back the job of a partial series, unless its time is up. Returns whether it was put back."""
    job = attempt.lineage.job
    with store.engine.begin() as connection:
        if not (wait_s := expect_more(connection, job["study_id"], patience)):
            return False
        attempt.lease.put_back(connection, attempt.job_id, WAITING, wait_s, failed=False)
        _make_way(connection, job["lineage"])
    remove(attempt.folder)
    return True


def _revise_negatives(connection: Connection, others: list[EarlierJob]) -> None:
    """A negative over part of a series is made again once more of it has come under other patient details."""
    for row in (job.row for job in others):
        stands = row["state"] == JobState.DONE and not row["replaced_by"] and not row["cleared_at"]
        if stands and is_partial_negative(row["summary"]) and has_slices_elsewhere(connection, row["id"]):
            again = {"state": JobState.QUEUED, "due_at": Now(), "finished_at": None}
            reason = "More of its series came under other patient details."
            JOBS.change(connection, jobs.c.id == row["id"], reason=reason, **again)


def _make_way(connection: Connection, lineage: str) -> None:
    """The jobs of a lineage run in order, and one that waits for slices must hold up no other."""
    if WAITING not in connection.scalars(select(jobs.c.reason).where(jobs.c.lineage == lineage)).all():
        return
    family = _earlier_jobs(connection, lineage)
    for job in (job for job in family if job.is_waiting):
        later = [other for other in family if other.row["id"] > job.row["id"]]
        if whole := next((other for other in later if _overtakes(other, job)), None):
            _give_way(connection, [job.row["id"]], whole.row["id"])
        elif any(other.row["state"] in UNFINISHED and not other.is_waiting for other in later):
            _move_behind(connection, job.row, [other.row for other in later])


def _overtakes(later: EarlierJob, job: EarlierJob) -> bool:
    """With more slices of the same study, or with the series sent again after the name was corrected."""
    if job.row["id"] not in (later.row["related"] or ()) or later.row["state"] == JobState.SKIPPED:
        return False
    alike = all(later.row[key] == job.row[key] for key in ("peer", "study_uid", "patient_id"))
    resent = alike and bool(job.row["patient_id"]) and job.keys < later.keys
    return resent or bool(later.row["study_id"] == job.row["study_id"])


def _give_way(connection: Connection, ids: list[int], job_id: int) -> None:
    skip_jobs(connection, ids, f"More images came, and job {job_id} takes its place.", replaced_by=job_id)


def _move_behind(connection: Connection, job: RowMapping, later: list[RowMapping]) -> None:
    related = [
        *job["related"],
        job["id"],
        *(row["id"] for row in later if job["id"] in (row["related"] or ())),
    ]
    job_id = JOBS.add(connection, **{key: job[key] for key in job if key != "id"} | {"related": related})
    images = select(literal(job_id), job_instances.c.instance_id).where(job_instances.c.job_id == job["id"])
    connection.execute(insert(job_instances).from_select(["job_id", "instance_id"], images))
    skip_jobs(connection, [job["id"]], f"It waits for more slices as job {job_id}.", replaced_by=job_id)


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
    keys: dict[int, set[ImageKey]] = defaultdict(set)
    members = select(job_instances.c.job_id, instances).select_from(jobs.join(job_instances).join(instances))
    for member in connection.execute(members.where(jobs.c.lineage == lineage)):
        ids[member.job_id].add(member.id)
        keys[member.job_id].add(image_key(member))
    rows = connection.execute(select(jobs).where(jobs.c.lineage == lineage).order_by(jobs.c.id)).mappings()
    return [EarlierJob(row, ids[row["id"]], keys[row["id"]]) for row in rows]


def _is_new(series: ChosenSeries, own: list[EarlierJob]) -> bool:
    if series.reason is not None:
        return not series.ids <= set[int]().union(*(job.ids for job in own))
    # Only a job that was to be analysed has `related`. One that a later job has overtaken counts no more.
    analysed = [job for job in own if job.row["related"] is not None]
    overtaken = {job_id for job in analysed for job_id in job.row["related"]}
    return not any(job.ids == series.ids and job.row["id"] not in overtaken for job in analysed)


def _add(
    connection: Connection,
    series: ChosenSeries,
    earlier: list[EarlierJob],
    announced: set[ImageKey],
    values: dict[str, Any],
) -> int:
    images = {image.id: image.caller for image in series.images}
    values = values | {"slices": series.slices}
    if not series.needs_a_worker:
        return add_job(connection, images, **values | {"skip": series.reason})
    # A "Not analysed" for the whole study gives way to what comes after it, unless it is still due.
    related = [
        job.row
        for job in earlier
        if job.row["related"] is not None
        and (
            job.held(series.related, values["filing"]) or (job.row["objection"] and not job.keys & announced)
        )
    ]
    ids = [row["id"] for row in related]
    job_id = add_job(connection, images, **values, related=ids, objection=series.reason)
    if not values["skip"]:
        overtaken = [row["id"] for row in related if row["study_id"] == values["study_id"]]
        _give_way(connection, overtaken, job_id)
    return job_id


def _resent_part_of(series: ChosenSeries, earlier: list[EarlierJob], values: dict[str, Any]) -> int | None:
    """Once a study's files are gone, a part of it must not be taken for the whole and get a result."""
    before = [
        job
        for job in earlier
        if job.row["study_id"] != values["study_id"]
        and (job.row["filing"], job.row["silent"]) == (values["filing"], values["silent"])
        and values["routes"].keys() <= job.row["routes"].keys()
    ]
    standing = [job for job in before if job.row["related"] is not None and not job.row["replaced_by"]]
    held = {job.row["id"]: job.held(series.keys, values["filing"]) for job in before}
    if any(len(job.keys) == len(held[job.row["id"]]) == len(series.keys) for job in standing):
        return None  # only its pixels can tell a resend from a correction
    if not series.keys <= set[ImageKey]().union(*held.values()):
        return None
    return next((job.row["id"] for job in standing if job.row["state"] == JobState.DONE), None)
