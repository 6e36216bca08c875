"""The feed of new results. Its numbers follow the order of commits, so a cursor misses and repeats none."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Connection, RowMapping, func, insert, select

from kubnode.queue.replacement import RelatedJobs
from kubnode.store.tables import feed, jobs


@dataclass(frozen=True)
class FeedEntry:
    number: int
    job_id: int
    is_current: bool  # False once the job is purged, or a retry has given it another result
    replaces: list[int]  # earlier jobs


def add_to_feed(connection: Connection, history: RelatedJobs) -> None:
    """Call it last in the transaction that finishes the job, since its lock is held until the commit."""
    job, key = history.job, history.job["result_key"]
    is_new = job["objects"] and history.first_with(key) is None
    if job["silent"] or not (is_new or _replaced_by(connection, job)):
        return
    before = select(feed.c.result_key).where(feed.c.job_id == job["id"]).order_by(feed.c.id.desc()).limit(1)
    if connection.scalars(before).all() == [key]:
        return
    if connection.dialect.name == "postgresql":  # on SQLite the transaction holds the only write lock
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(feed.name), 0)))
    connection.execute(insert(feed).values(job_id=job["id"], result_key=key))


def read_feed(connection: Connection, after: int, limit: int) -> list[FeedEntry]:
    is_current = jobs.c.purged_at.is_(None) & jobs.c.result_key.is_not_distinct_from(feed.c.result_key)
    entries = select(feed.c.id.label("number"), is_current.label("is_current"), jobs.c.id, jobs.c.lineage)
    entries = entries.join_from(feed, jobs, jobs.c.id == feed.c.job_id).where(feed.c.id > after)
    return [
        FeedEntry(row["number"], row["id"], bool(row["is_current"]), _replaced_by(connection, row))
        for row in connection.execute(entries.order_by(feed.c.id).limit(limit)).mappings().all()
    ]


def last_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(feed.c.id))) or 0


def _replaced_by(connection: Connection, job: RowMapping) -> list[int]:
    related = [jobs.c.lineage == job["lineage"], jobs.c.replaced_by == job["id"]]
    return sorted(connection.scalars(select(jobs.c.id).where(*related))) if job["lineage"] else []
