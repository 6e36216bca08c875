"""Retention for cases. One with no review goes with its job. A reviewed one stays, and names no patient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, exists, func, select, update

from kubnode.store import ct_pairs
from kubnode.store.cases import TWINS, offer_one_twin
from kubnode.store.database import Store
from kubnode.store.spool import remove
from kubnode.store.tables import Now, StudyState, case_fetches, cases, instances, jobs, reservations, reviews

LATE_S = 86_400  # after a reservation has ended, for a review that a browser could not send in time
BATCH = 500

_IS_UNUSED = (cases.c.readings + 0 == 0) & ~exists().where(reservations.c.job_id == cases.c.job_id)


def source_of(job: Mapping[Any, Any]) -> dict[str, Any]:
    """All that is needed to fetch its images again, and to read them as the model did."""
    summary = job["summary"] or {}
    return {
        "study_uid": job["study_uid"],
        "stacks": job["stacks"],
        "series_uid": summary.get("series_uid"),
        "image_uids": summary.get("source_uids", []),
    }


def note_cleared(connection: Connection, job_ids: Sequence[int]) -> None:
    """From now on a queue hands these out only if an archive can be asked for their images."""
    sender = select(func.coalesce(jobs.c.peer, "")).where(jobs.c.id == cases.c.job_id).scalar_subquery()
    connection.execute(update(cases).where(cases.c.job_id.in_(job_ids)).values(cleared_from=sender))


def outlive_jobs(connection: Connection, job_ids: Sequence[int]) -> None:
    """Call it before the jobs' details are erased."""
    theirs = cases.c.job_id.in_(job_ids)
    leaving = update(cases).where(theirs).values(purged_at=Now(), day=None, is_offered=False)
    if not (purged := connection.execute(leaving.returning(*cases.c[*TWINS])).mappings().all()):
        return
    connection.execute(delete(cases).where(theirs, _IS_UNUSED))
    connection.execute(update(reviews).where(reviews.c.job_id.in_(job_ids)).values(note=None))
    kept = select(jobs).where(jobs.c.id.in_(select(cases.c.job_id).where(theirs)))
    for job in connection.execute(kept).mappings().all():
        connection.execute(update(cases).where(cases.c.job_id == job["id"]).values(source=source_of(job)))
    for case in purged:
        offer_one_twin(connection, case)
    ct_pairs.pair_again(connection, job_ids)


def purge(store: Store, keep_s: float) -> None:
    """`keep_s` is for the UIDs of a reviewed case, from its job's purge."""
    expired = cases.c.purged_at <= Now() - keep_s, cases.c.source.is_not(None)
    with store.engine.begin() as connection:
        connection.execute(delete(reservations).where(reservations.c.ends_at < Now() - LATE_S))
        connection.execute(delete(cases).where(cases.c.purged_at > 0, _IS_UNUSED))
        connection.execute(update(cases).where(*expired).values(source=None))


def erase(store: Store, job_ids: Sequence[int]) -> list[int]:
    """Delete the cases of these purged jobs, with reviews and fetched images. Returns those that had one."""
    erased = []
    for start in range(0, len(job_ids), BATCH):
        ids = job_ids[start : start + BATCH]
        with store.engine.begin() as connection:
            connection.execute(select(cases.c.job_id).where(cases.c.job_id.in_(ids)).with_for_update())
            fetches = select(case_fetches.c.id).where(case_fetches.c.job_id.in_(ids))
            fetched = delete(instances).where(instances.c.fetch_id.in_(fetches))
            files = connection.scalars(fetched.returning(instances.c.file)).all()
            # The row stays, so that images which are still on their way are dropped, and not analysed.
            ended = {"state": StudyState.SKIPPED, "finished_at": Now(), "lease_token": None, "reason": None}
            connection.execute(update(case_fetches).where(case_fetches.c.job_id.in_(ids)).values(ended))
            for table in (reservations, reviews):
                connection.execute(delete(table).where(table.c.job_id.in_(ids)))
            deleting = (
                delete(cases).where(cases.c.job_id.in_(ids)).returning(cases.c.job_id, *cases.c[*TWINS])
            )
            for case in connection.execute(deleting).mappings().all():
                offer_one_twin(connection, case)
                erased.append(case["job_id"])
        for name in files:
            remove(store.spool.images / name)
    return erased
