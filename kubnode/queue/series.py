"""Makes a job for each new series of a quiet CT study, and lets a partial series wait for more slices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, exists, select, update

from kubnode.queue.attempts import Attempt
from kubnode.queue.jobs import add_job, skip_jobs
from kubnode.queue.leases import JOBS
from kubnode.queue.replacement import IS_APART, WAITING, own_lineage
from kubnode.queue.studies import ImageKey, QuietStudy, StudyImage, StudyTimeouts, expect_more, image_key
from kubnode.store import audit
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import JobState, Now, instances, job_instances, jobs, studies


@dataclass(frozen=True)
class ChosenSeries:
    """The images of one job."""

    images: tuple[StudyImage, ...]
    slices: int
    related: frozenset[ImageKey] = frozenset()  # of every reconstruction of this acquisition
    reason: str | None = None  # for skipping it
    announce: bool = False  # it is skipped, and the study is to say so
    stacks: Sequence[Any] = ()  # the record of each stack to analyse, which the queue only stores
    in_parts: bool = False  # after one of its associations, it could have been taken for finished too soon
    finished: bool = False  # by its headers, neither more slices nor a better reconstruction will follow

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
        """Those of `keys` that this job had. A series that is moved to another patient may get a new UID."""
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
    if any(series.in_parts for series in chosen):
        closing = closing.values(in_parts=True)
    added = []
    with store.engine.begin() as connection:
        if (request := connection.scalar(closing.returning(studies.c.request))) is None:
            return []
        group = (
            own_lineage(request)
            or _known_group(connection, study.id)
            or audit.digest("study", request["study_uid"])
        )
        values = request | {"study_id": study.id, "lineage": group}
        earlier = _earlier_jobs(connection, group)
        own = [job for job in earlier if job.row["study_id"] == study.id]
        announced = {key for series in chosen if series.announce for key in series.keys}
        for series in chosen:
            if series.needs_a_worker and (first := _resent_part_of(series, earlier, values)):
                reason = f"A resend of part of a study that job {first} has analysed."
                series = replace(series, reason=reason, announce=False)
            if _is_new(series, own):
                silence = _inherited_silence(series, own)
                added.append(_add(connection, series, earlier, announced, values | silence))
        if added:
            keys = {image.key for image in study.images}
            others = [job for job in earlier if job.row["study_id"] != study.id]
            # One whose images have all come again is compared with the new job instead.
            _revise_negatives(
                connection, [job for job in others if len(job.held(keys, None)) < len(job.keys)]
            )
            _supersede_waiting(connection, group)
    return added


def wait_for_the_rest(store: Store, attempt: Attempt, timeouts: StudyTimeouts) -> bool:
    """Put back the job of a partial series, unless its time is up. Returns whether it was put back."""
    job = attempt.history.job
    with store.engine.begin() as connection:
        if not (wait_s := expect_more(connection, job["study_id"], timeouts)):
            return False
        attempt.lease.put_back(connection, attempt.job_id, WAITING, wait_s, failed=False)
        _supersede_waiting(connection, job["lineage"])
    remove(attempt.folder)
    return True


def is_split(store: Store, job_id: int) -> bool:
    with store.reading() as connection:
        return _has_slices_elsewhere(connection, job_id)


def _has_slices_elsewhere(connection: Connection, job_id: int) -> bool:
    """Its sender has sent other slices of its series under other patient details."""
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
    own = instances.alias("own")
    series = select(own.c.series_uid).join(job_instances).where(job_instances.c.job_id == job_id)
    digests = select(own.c.uid_digest).where(
        own.c.study_id == job.study_id, own.c.series_uid.in_(series.correlate(None))
    )
    others: list[ColumnElement[bool]] = [
        instances.c.series_uid.in_(series),
        instances.c.uid_digest.not_in(digests),
        instances.c.study_id == studies.c.id,
        studies.c.peer.is_not_distinct_from(job.peer),
        studies.c.backfill_study_id.is_not_distinct_from(job.backfill_study_id),
        studies.c.key.is_not(None),
    ]
    return bool(connection.scalar(select(exists().where(*others))))


def _revise_negatives(connection: Connection, others: list[EarlierJob]) -> None:
    """Requeue a negative over part of a series if more of the series has come under other patient details."""
    for row in (job.row for job in others):
        stands = row["state"] == JobState.DONE and not row["replaced_by"] and not row["cleared_at"]
        may_be_partial = row["outcome"] == "no_stone_detected" and (row["summary"] or {}).get("not_assessed")
        if stands and may_be_partial and _has_slices_elsewhere(connection, row["id"]):
            again = {"state": JobState.QUEUED, "due_at": Now(), "finished_at": None}
            reason = "More of its series came under other patient details."
            JOBS.change(connection, jobs.c.id == row["id"], reason=reason, **again)


def _supersede_waiting(connection: Connection, group: str) -> None:
    """Skip each job that is waiting for slices if a later job supersedes it."""
    if WAITING not in connection.scalars(select(jobs.c.reason).where(jobs.c.lineage == group)).all():
        return
    all_jobs = _earlier_jobs(connection, group)
    for job in (job for job in all_jobs if job.is_waiting):
        later = [other for other in all_jobs if other.row["id"] > job.row["id"]]
        if whole := next((other for other in later if _supersedes(other, job)), None):
            _supersede(connection, [job.row["id"]], whole.row["id"])


def _supersedes(later: EarlierJob, job: EarlierJob) -> bool:
    """With more slices of the same study, or with the series sent again after the name was corrected."""
    if job.row["id"] not in (later.row["related"] or ()) or later.row["state"] == JobState.SKIPPED:
        return False
    alike = all(later.row[key] == job.row[key] for key in ("peer", "study_uid", "patient_id"))
    resent = alike and bool(job.row["patient_id"]) and job.keys < later.keys
    return resent or bool(later.row["study_id"] == job.row["study_id"])


def _supersede(connection: Connection, ids: list[int], job_id: int) -> None:
    skip_jobs(connection, ids, f"More images came, and job {job_id} takes its place.", replaced_by=job_id)


def _known_group(connection: Connection, study_id: int) -> str | None:
    """A series that is moved to the right patient's study keeps only its images' UIDs."""
    digests = select(instances.c.uid_digest).where(instances.c.study_id == study_id).correlate(None)
    copies = select(instances.c.id).where(instances.c.uid_digest.in_(digests))
    theirs = select(job_instances.c.job_id).where(job_instances.c.instance_id.in_(copies))
    rows = connection.execute(select(jobs).where(jobs.c.id.in_(theirs), ~IS_APART).order_by(jobs.c.id)).all()
    own = [row.lineage for row in rows if row.study_id == study_id]
    return next(iter(own or [row.lineage for row in rows if row.study_id is not None]), None)


def _earlier_jobs(connection: Connection, group: str) -> list[EarlierJob]:
    ids: dict[int, set[int]] = defaultdict(set)
    keys: dict[int, set[ImageKey]] = defaultdict(set)
    members = select(job_instances.c.job_id, instances).select_from(jobs.join(job_instances).join(instances))
    for member in connection.execute(members.where(jobs.c.lineage == group)):
        ids[member.job_id].add(member.id)
        keys[member.job_id].add(image_key(member))
    rows = connection.execute(select(jobs).where(jobs.c.lineage == group).order_by(jobs.c.id)).mappings()
    return [EarlierJob(row, ids[row["id"]], keys[row["id"]]) for row in rows]


def _is_new(series: ChosenSeries, own: list[EarlierJob]) -> bool:
    if series.reason is not None:
        return not series.ids <= set[int]().union(*(job.ids for job in own))
    # Only a job that was to be analysed has `related`. One that a later job has superseded counts no more.
    analysed = [job for job in own if job.row["related"] is not None]
    superseded = {job_id for job in analysed for job_id in job.row["related"]}
    return not any(job.ids == series.ids and job.row["id"] not in superseded for job in analysed)


def _inherited_silence(series: ChosenSeries, own: list[EarlierJob]) -> dict[str, Any]:
    """A series is silent as long as it rests on images that came in silence. One resent whole does not."""
    seen: set[int] = set()
    for job in (job for job in own if job.row["silent"]):
        if job.ids.isdisjoint(seen) and not job.ids.isdisjoint(series.ids):
            return {"silent": True, "backfill_id": job.row["backfill_id"]}
        seen |= job.ids
    return {}


def _add(
    connection: Connection,
    series: ChosenSeries,
    earlier: list[EarlierJob],
    announced: set[ImageKey],
    values: dict[str, Any],
) -> int:
    images = {image.id: image.caller for image in series.images}
    values = values | {"slices": series.slices, "stacks": series.stacks or None}
    if not series.needs_a_worker:
        return add_job(connection, images, **values | {"skip": series.reason})
    # A "Not analysed" for the whole study is replaced by a later series, unless it still applies.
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
        superseded = [row["id"] for row in related if row["study_id"] == values["study_id"]]
        _supersede(connection, superseded, job_id)
    return job_id


def _resent_part_of(series: ChosenSeries, earlier: list[EarlierJob], values: dict[str, Any]) -> int | None:
    """Once a study's files are gone, a part of it must not be taken for the whole and get a result."""
    before = [
        job
        for job in earlier
        if job.row["study_id"] != values["study_id"]
        and job.row["filing"] == values["filing"]
        and (job.row["silent"] or not values["silent"])
        and values["routes"].keys() <= job.row["routes"].keys()
    ]
    standing = [job for job in before if job.row["related"] is not None and not job.row["replaced_by"]]
    held = {job.row["id"]: job.held(series.keys, values["filing"]) for job in before}
    if any(len(job.keys) == len(held[job.row["id"]]) == len(series.keys) for job in standing):
        return None  # only its pixels can tell a resend from a correction
    if not series.keys <= set[ImageKey]().union(*held.values()):
        return None
    return next((job.row["id"] for job in standing if job.row["state"] == JobState.DONE), None)
