"""The search for a job's prior. It waits, fetches under a lease, and queues the comparison as a further job.

If the model does not accept that prior, the search waits again, and then tries the next earlier study.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from sqlalchemy import Connection, RowMapping, delete, exists, func, select

from kubnode.queue.backfills import OPEN, PRIORITY, StudyQueue
from kubnode.queue.jobs import give_images
from kubnode.queue.leases import JOBS, Lease
from kubnode.queue.replacement import IS_APART, are_related
from kubnode.queue.withdrawal import REFILED
from kubnode.store.audit import digest
from kubnode.store.cases import RESULTS
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import (
    UNFINISHED,
    JobState,
    Now,
    StudyState,
    deliveries,
    instances,
    job_instances,
    jobs,
    prior_searches,
)

LOWER_PRIORITY = 4  # so that a comparison comes after every live first result
MAX_ANALYSING = 3  # priors that are fetched ahead of the workers
TOO_OLD = "A prior:"  # how the reason starts when a job is skipped for its study's age
CORRECTED = "The image has been corrected, or has a later result."
PATIENT_COLUMNS = ("patient_id", "issuer", "patient_name", "birth_date")  # in the order of `Patient`
NOT_KEPT = "The images are no longer kept."

SEARCHES = StudyQueue(
    prior_searches,
    prior_searches.c.id,
    StudyState.WAITING,
    StudyState.FETCHING,
    (prior_searches.c.due_at, prior_searches.c.id),
)

_INHERITED = (
    *("peer", "modality", "study_uid", "study_date", "study_time", "study_description"),
    *(*PATIENT_COLUMNS, "accession_number", "filing"),
    *("search_text", "description_text", "slices", "stacks"),
)


class Prior(TypedDict):
    """One film of the earlier study, or one CT acquisition."""

    instances: list[int]
    image: str | None  # the digest of the first one's UID
    stacks: Sequence[Any]
    filing: str | None
    job: int | None  # None if it was fetched


@dataclass(frozen=True)
class PriorFiles:
    number: int  # its place in the search's list
    images: tuple[Path, ...]
    stacks: Sequence[Any]


def is_at(job: Mapping[Any, Any], archive: str | None) -> bool:
    """Its images came from that archive, or from a modality whose results go there."""
    return bool(job["peer"] == archive or (job["peer"] not in job["routes"] and archive in job["routes"]))


def add_search(connection: Connection, job_id: int, archive: str) -> None:
    SEARCHES.add(connection, job_id=job_id, peer=archive, tried=[])


def claim_search(store: Store) -> Lease | None:
    analysing = select(func.count()).where(prior_searches.c.state == StudyState.ANALYSING)
    with store.reading() as connection:
        if connection.scalar(SEARCHES.any_due()) is None:
            return None
        if connection.execute(analysing).scalar_one() >= MAX_ANALYSING:
            return None
    with store.engine.begin() as connection:
        return SEARCHES.claim(connection)


def why_not_comparable(connection: Connection, job_id: int) -> str | None:
    """What has happened to the later job since it ended."""
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
    if job.replaced_by:
        return CORRECTED
    if job.cleared_at:
        return NOT_KEPT
    in_doubt = exists().where(deliveries.c.job_id == job_id, REFILED, deliveries.c.kept_at.is_(None))
    return (
        "The same image came under another patient or study." if connection.scalar(select(in_doubt)) else None
    )


def held_jobs(connection: Connection, patient_id: str, archive: str) -> list[RowMapping]:
    """The jobs under that ID whose images are still in the spool, and may serve as a prior."""
    theirs = select(jobs).where(jobs.c.patient_id == patient_id, ~IS_APART).order_by(jobs.c.id)
    kept = [row for row in connection.execute(theirs).mappings() if not row["cleared_at"]]
    usable = [row for row in kept if is_at(row, archive) and _may_be_accepted(row)]
    return [row for row in usable if not row["replaced_by"] and not _has_later_version(connection, row)]


def held_prior(connection: Connection, job: RowMapping) -> Prior:
    theirs = select(instances.c.id, instances.c.uid_digest).join(job_instances)
    rows = connection.execute(
        theirs.where(job_instances.c.job_id == job["id"]).order_by(instances.c.id)
    ).all()
    return Prior(
        instances=[row.id for row in rows],
        image=rows[0].uid_digest,
        stacks=job["stacks"] or (),
        filing=job["filing"],
        job=job["id"],
    )


def queue_comparison(
    connection: Connection,
    lease: Lease,
    priors: Sequence[Prior],
    tried: list[str],
    remark: str | None,
    peers: Collection[str],
) -> int:
    """It goes where the first result went, among `peers`. Returns its job. Raises LeaseLost."""
    search = lease.rows[0]
    later = connection.execute(select(jobs).where(jobs.c.id == search["job_id"])).mappings().one()
    lineage = digest("comparison", later["lineage"] or str(later["id"]))
    before = connection.execute(select(jobs).where(jobs.c.lineage == lineage).order_by(jobs.c.id)).mappings()
    same_images = {later["id"], *(later["related"] or ())}
    replaced = [
        row["id"]
        for row in before
        if row["objects"]
        and row["replaced_by"]
        and (later["related"] is None or row["compares"] in same_images)
    ]
    job_id = JOBS.add(
        connection,
        **{name: later[name] for name in _INHERITED},
        routes={peer: kinds for peer, kinds in later["routes"].items() if peer in peers},
        compares=later["id"],
        priority=min(later["priority"] + LOWER_PRIORITY, PRIORITY - 1),  # no backfill holds it up
        lineage=lineage,
        related=replaced[-1:],
    )
    images = connection.scalars(select(job_instances.c.instance_id).filter_by(job_id=later["id"])).all()
    give_images(connection, job_id, images)
    values = {"comparison_id": job_id, "priors": priors, "tried": tried, "reason": remark}
    lease.finish(connection, search["id"], StudyState.ANALYSING, **values)
    return job_id


def prior_files(connection: Connection, store: Store, comparison_id: int) -> tuple[PriorFiles, ...]:
    """Those of a comparison's priors that are still whole."""
    priors = connection.scalar(select(prior_searches.c.priors).filter_by(comparison_id=comparison_id))
    found = []
    for number, prior in enumerate(priors or ()):
        files = (
            select(instances.c.file).where(instances.c.id.in_(prior["instances"])).order_by(instances.c.id)
        )
        names = list(filter(None, connection.scalars(files)))
        if len(names) == len(prior["instances"]):
            found.append(
                PriorFiles(number, tuple(store.spool.images / name for name in names), prior["stacks"])
            )
    return tuple(found)


def comparisons_of(connection: Connection, job_ids: Sequence[int]) -> list[int]:
    """The other jobs that compare these, as the later or the earlier study, and are not purged."""
    as_prior = select(prior_searches.c.comparison_id).where(prior_searches.c.prior_job.in_(job_ids))
    theirs = jobs.c.compares.in_(job_ids) | jobs.c.id.in_(connection.scalars(as_prior).all())
    kept = connection.execute(select(jobs.c.id, jobs.c.purged_at).where(theirs))
    return [number for number, purged_at in kept if not purged_at and number not in job_ids]


def end_searches(connection: Connection, job_ids: Sequence[int], reason: str) -> None:
    """Those that are still open."""
    theirs = prior_searches.c.job_id.in_(job_ids), (prior_searches.c.state + "").in_(OPEN)
    SEARCHES.change(
        connection, *theirs, state=StudyState.SKIPPED, reason=reason, priors=None, finished_at=Now()
    )


def tidy_searches(store: Store) -> None:
    """Take back lost leases, end the searches whose job was deleted, and remove used priors."""
    columns = prior_searches.c
    lost = exists().where(columns.state == StudyState.FETCHING, columns.lease_until < Now())
    has_ended = exists().where(jobs.c.id == columns.comparison_id, (jobs.c.state + "").not_in(UNFINISHED))
    abandoned = select(columns.job_id).where(columns.state == StudyState.ANALYSING, has_ended)
    in_use = (columns.state + "").in_((StudyState.FETCHING, StudyState.ANALYSING))
    unused = instances.c.search_id > 0, ~exists().where(columns.id == instances.c.search_id, in_use)
    with store.reading() as connection:
        if not connection.scalar(select(lost | abandoned.exists() | exists().where(*unused))):
            return
    with store.engine.begin() as connection:
        SEARCHES.expire(connection, due_at=Now())
        end_searches(connection, connection.scalars(abandoned).all(), "The comparison was deleted.")
        files = connection.scalars(delete(instances).where(*unused).returning(instances.c.file)).all()
    for name in files:
        remove(store.spool.images / name)


def _may_be_accepted(job: RowMapping) -> bool:
    if job["compares"] or job["objection"]:
        return False
    if job["state"] == JobState.SKIPPED:
        return bool((job["reason"] or "").startswith(TOO_OLD))
    if job["state"] in UNFINISHED:
        return bool((job["skip_reason"] or TOO_OLD).startswith(TOO_OLD))
    return job["outcome"] in RESULTS


def _has_later_version(connection: Connection, job: RowMapping) -> bool:
    """A job with no result is never marked as replaced."""
    alike = [jobs.c[name] == job[name] for name in ("lineage", "pixels_digest") if job[name]]
    for same in alike:
        for other in connection.execute(select(jobs).where(same, ~IS_APART)).mappings():
            is_related = other["lineage"] != job["lineage"] or (
                are_related(job, other) and (job["study_id"] is None or other["related"] is not None)
            )
            differs = other["filing"] != job["filing"] or _may_be_accepted(other)
            if other["id"] > job["id"] and is_related and differs:
                return True
    return False
