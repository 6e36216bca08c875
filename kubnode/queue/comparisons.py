"""Ends a comparison's search, and replaces a comparison when either of its studies is corrected."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, select, union, update

from kubnode.queue.leases import cancel_replaced
from kubnode.queue.priors import CORRECTED, SEARCHES, add_search, end_searches, is_at, why_not_comparable
from kubnode.queue.replacement import STANDS, RelatedJobs, list_as_misfiled, lock_pixels, own_lineage
from kubnode.store.tables import (
    REJECTION_NOTE,
    JobState,
    Now,
    StudyState,
    deliveries,
    instances,
    job_instances,
    jobs,
    prior_searches,
)

PRIOR_CORRECTED = "The earlier study has been corrected."


def end_search(connection: Connection, job: RowMapping, result: Mapping[str, Any]) -> str | None:
    """As the comparison `job` is committed. Returns why its result is not to be used, if so."""
    lock_pixels(connection, result.get("prior_pixels"))
    own = prior_searches.c.comparison_id == job["id"], prior_searches.c.state == StudyState.ANALYSING
    if (search := connection.execute(select(prior_searches).where(*own).with_for_update()).first()) is None:
        return CORRECTED

    def change(state: StudyState, reason: str | None, **values: object) -> None:
        times = {"due_at": Now(), "finished_at": Now(), "failures": 0}
        SEARCHES.change(connection, *own, state=state, reason=reason, priors=None, **times, **values)

    objection = why_not_comparable(connection, job["compares"])
    if objection := objection or ("A silent trial is running." if job["silent"] else None):
        change(StudyState.SKIPPED, objection)
        return objection
    if "prior" not in result:
        has_failed = result["outcome"] == JobState.FAILED
        change(StudyState.FAILED if has_failed else StudyState.WAITING, result.get("reason"))
        return None
    prior = search.priors[result["prior"]]
    digests = {f"prior_{name}": prior[name] for name in ("job", "image", "filing")}
    digests |= {name: result[name] for name in ("prior_pixels", "prior_key")}
    if _was_corrected_meanwhile(connection, digests | {"peer": search.peer}, search.created_at):
        change(StudyState.SKIPPED, PRIOR_CORRECTED)
        add_search(connection, search.job_id, search.peer)
        return PRIOR_CORRECTED
    change(StudyState.ANALYSED, search.reason, **digests)
    return None


def follow_corrections(connection: Connection, history: RelatedJobs) -> None:
    """Once a job has finished and marked the results that it corrects, their comparisons follow."""
    job = history.job
    if own_lineage(job) or connection.scalar(select(prior_searches.c.id).limit(1)) is None:
        return
    related = select(jobs.c.id, jobs.c.replaced_by).where(
        jobs.c.id.in_([row["id"] for row in history.all_jobs])
    )
    replaced = [number for number, by in connection.execute(related) if by]
    end_searches(connection, [*replaced, job["id"]], CORRECTED)
    _replace(connection, jobs.c.compares == job["id"], job["id"])  # it was analysed again
    for number in replaced:
        standing = select(deliveries.c.peer).where(deliveries.c.job_id == number, STANDS)
        elsewhere = deliveries.c.peer.not_in(connection.scalars(standing).all())
        _replace(connection, jobs.c.compares == number, job["id"], elsewhere)
    in_doubt = connection.scalars(
        select(deliveries.c.job_id).filter_by(refiled_by=job["id"]).distinct()
    ).all()
    theirs = connection.scalars(select(jobs.c.id).where(jobs.c.compares.in_(in_doubt))).all()
    list_as_misfiled(connection, deliveries.c.job_id.in_(theirs), job["id"])
    for search in _searches_about(connection, job, replaced):
        if search["prior_job"] in replaced or _corrects(job, search) or _reads_otherwise(job, search):
            _replace(connection, jobs.c.id == search["comparison_id"], job["id"])
            add_search(connection, search["job_id"], search["peer"])


def _searches_about(connection: Connection, job: RowMapping, replaced: list[int]) -> list[RowMapping]:
    """Those with a current comparison, whose prior may be this job's image."""
    columns = prior_searches.c
    images = select(instances.c.uid_digest).join(job_instances).where(job_instances.c.job_id == job["id"])
    ways = (
        columns.prior_job.in_(replaced),
        columns.prior_image.in_(images),
        columns.prior_pixels == (job["pixels_digest"] or ""),
    )
    ids = connection.scalars(union(*(select(columns.id).where(way) for way in ways))).all()
    found = (
        select(prior_searches, jobs.c.cleared_at)
        .join(jobs, jobs.c.id == columns.comparison_id)
        .where(columns.id.in_(ids))
    )
    return list(connection.execute(found.where(jobs.c.replaced_by.is_(None))).mappings())


def _corrects(job: RowMapping, search: Mapping[Any, Any]) -> bool:
    """`job` shares a UID or its pixels with the prior. Other voxels may be only a part of the same CT."""
    if not job["pixels_digest"] or job["outcome"] == JobState.FAILED or not is_at(job, search["peer"]):
        return False
    is_other_film = job["study_id"] is None and job["pixels_digest"] != search["prior_pixels"]
    return bool(job["filing"] != search["prior_filing"] or is_other_film)


def _reads_otherwise(job: RowMapping, search: RowMapping) -> bool:
    """The prior's pixels have come with another orientation or spacing, or were read by another model.

    In the last case the comparison is not wrong, so it is replaced only while it can be made again.
    """
    is_prior = job["pixels_digest"] == search["prior_pixels"] and is_at(job, search["peer"])
    return is_prior and not search["cleared_at"] and job["result_key"] not in (None, search["prior_key"])


def _was_corrected_meanwhile(connection: Connection, search: Mapping[str, Any], since: float) -> bool:
    if connection.scalar(select(jobs.c.replaced_by).where(jobs.c.id == search["prior_job"])):
        return True
    copies = union(
        select(job_instances.c.job_id).join(instances).where(instances.c.uid_digest == search["prior_image"]),
        select(jobs.c.id).where(jobs.c.pixels_digest == (search["prior_pixels"] or "")),
    )
    rows = connection.execute(select(jobs).where(jobs.c.id.in_(connection.scalars(copies).all()))).mappings()
    recent = (row for row in rows if (row["finished_at"] or 0) > since and not own_lineage(row))
    return any(_corrects(row, search) for row in recent)


def _replace(
    connection: Connection, which: ColumnElement[bool], by: int, *where: ColumnElement[bool]
) -> None:
    made = connection.execute(select(jobs.c.id, jobs.c.objects).where(which))
    if not (ids := [number for number, objects in made if objects]):
        return
    connection.execute(
        update(jobs).where(jobs.c.id.in_(ids), jobs.c.replaced_by.is_(None)).values(replaced_by=by)
    )
    theirs = deliveries.c.job_id.in_(ids)
    current = theirs, deliveries.c.replaced_by.is_(None), deliveries.c.kind != REJECTION_NOTE
    connection.execute(update(deliveries).where(*current, *where).values(replaced_by=by))
    cancel_replaced(connection, theirs, reason="One of its studies has been corrected since.")
