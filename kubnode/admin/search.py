"""Finds jobs and their history. The commands, the console and its API share it."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, Table, asc, desc, func, select

from kubnode.admin.filters import LARGEST_ID as LARGEST_ID
from kubnode.admin.filters import Filters as Filters
from kubnode.admin.filters import (
    bounded,
    job_number,
    matching_jobs,
    study_conditions,
    study_request_matches,
)
from kubnode.admin.records import ArrivingStudy, Delivery, Event, ImageRecord, Job, JobHistory
from kubnode.admin.wording import Order
from kubnode.store.database import Store
from kubnode.store.tables import (
    DeliveryState,
    JobState,
    deliveries,
    events,
    instances,
    job_instances,
    jobs,
    studies,
)

Record = TypeVar("Record", Job, Delivery, Event, ImageRecord)
_SORT_KEYS = {"job": jobs.c.id, "study_date": jobs.c.study_date, "description": jobs.c.description_text}


@dataclass(frozen=True)
class Page:
    jobs: tuple[Job, ...]
    older: int | None  # `before` for the next page, if there is one
    newer: int | None  # `after` for the previous page


def widen(store: Store, filters: Filters, *, always: bool = False) -> Filters:
    """For looking, never for acting: a text that is no whole ID or UID matches names and parts of IDs.

    A job's number does not count as whole, since it may as well be the end of an accession number.
    """
    if (text := filters.text) is None:
        return filters
    whole = (Filters(accession_number=text), Filters(patient_id=text), Filters(uid=text))
    if text.strip().startswith("#") and job_number(text):
        return filters
    if not always and any(search(store, each, 1).jobs or arriving(store, each, 1) for each in whole):
        return filters
    return replace(filters, partial=True)


def search(
    store: Store,
    filters: Filters,
    limit: int = 50,
    before: int | None = None,
    after: int | None = None,
    order: Order = "-job",
) -> Page:
    """The first jobs in that order, or the page that follows job `before` or leads up to job `after`."""
    backwards, start = after is not None, before if after is None else after
    matches = matching_jobs(filters)
    if order.removeprefix("-") != "job" and (filters.partial or filters.description):
        # Words are then found in their own index, and not in each job's row.
        matches = select(jobs.c.id).where(jobs.c.id.in_(matches.correlate(None)))
    with store.reading() as connection:
        ids: list[int] = []
        for query in _in_order(connection, matches, order, start, backwards):
            ids += connection.scalars(query.limit(limit + 1 - len(ids)))
        read = {job.id: job for job in read_jobs(connection, ids[:limit])}
    if not (found := tuple(read[number] for number in ids[:limit])[:: -1 if backwards else 1]):
        return Page((), None, None)
    more = len(ids) > limit
    older, newer = (True, more) if backwards else (more, before is not None)
    return Page(found, found[-1].id if older else None, found[0].id if newer else None)


def _in_order(
    connection: Connection, matches: Select[int], order: Order, start: int | None, backwards: bool
) -> list[Select[int]]:
    """Queries for the jobs beyond `start`, each in the order of an index. Those with no value come last."""
    key = _SORT_KEYS[order.removeprefix("-")]
    way, beyond = (desc, operator.lt) if order.startswith("-") != backwards else (asc, operator.gt)
    rest = [] if start is None else [beyond(jobs.c.id, bounded(start))]
    if key is jobs.c.id:
        return [matches.where(*rest).order_by(way(key))]
    known = matches.where(key.is_not(None)).order_by(way(key), way(jobs.c.id))
    unknown = matches.where(key.is_(None)).order_by(way(jobs.c.id))
    if start is None:
        return [known, unknown]
    if (value := connection.scalar(select(key).where(jobs.c.id == bounded(start)))) is None:
        return [unknown.where(*rest), *([known] if backwards else [])]
    return [
        known.where(key == value, *rest),
        known.where(beyond(key, value)),
        *([] if backwards else [unknown]),
    ]


def every_match(
    store: Store, filters: Filters, most: int = LARGEST_ID, order: Order = "-job"
) -> Iterator[Job]:
    """It reads in pages, as an open read would keep purged rows in SQLite's journal."""
    before = None
    while most > 0:
        page = search(store, filters, min(most, 500), before=before, order=order)
        yield from page.jobs
        if (before := page.older) is None:
            return
        most -= len(page.jobs)


def matching_numbers(store: Store, filters: Filters) -> list[int]:
    """Oldest first."""
    with store.reading() as connection:
        return list(connection.scalars(matching_jobs(filters).order_by(jobs.c.id)))


def find_job(store: Store, number: int) -> JobHistory | None:
    number = bounded(number)
    with store.reading() as connection:
        # First, so that on Postgres no event is of a delivery that was made after the job was read.
        timeline = tuple(Event(**row) for row in _rows(connection, Event, events, events.c.job_id == number))
        if not (found := read_jobs(connection, [number])):
            return None
        theirs = instances.c.id.in_(
            select(job_instances.c.instance_id).where(job_instances.c.job_id == number)
        )
        images = tuple(ImageRecord(**row) for row in _rows(connection, ImageRecord, instances, theirs))
    return JobHistory(found[0], images, timeline)


def arriving(store: Store, filters: Filters, limit: int = 50) -> tuple[ArrivingStudy, ...]:
    """The CT studies that match, and have images that are in no job yet. Newest first."""
    images = select(func.count()).where(instances.c.study_id == studies.c.id).scalar_subquery()
    query = select(studies, images.label("images")).where(studies.c.due_at.is_not(None))
    with store.reading() as connection:
        whole = set(
            connection.scalars(query.with_only_columns(studies.c.id).where(*study_conditions(filters)))
        )
        rows = (
            connection.execute(query.where(*study_conditions(replace(filters, text=None)))).mappings().all()
        )
    found = [
        {"study_date": None, "study_description": None, **row["request"], **row}  # 0.2.0 stored neither
        for row in sorted(rows, key=lambda row: -row["id"])
        if study_request_matches(filters, row["request"], text_matches=row["id"] in whole)
    ]
    names = [field.name for field in fields(ArrivingStudy)]
    return tuple(ArrivingStudy(*(study[name] for name in names)) for study in found[:limit])


def read_jobs(connection: Connection, ids: Sequence[int], *, lock: bool = False) -> tuple[Job, ...]:
    """Newest first. With `lock`, they stay as they are until the transaction ends."""
    ids = [bounded(number) for number in ids]
    if lock:
        connection.execute(
            select(jobs.c.id).where(jobs.c.id.in_(ids)).order_by(jobs.c.id).with_for_update(key_share=True)
        )
    # On Postgres each query sees a later moment. In the other order a job could be done with no deliveries.
    rows = _rows(connection, Job, jobs, jobs.c.id.in_(ids))
    theirs: dict[int, list[Delivery]] = {number: [] for number in ids}
    for row in _rows(connection, Delivery, deliveries, deliveries.c.job_id.in_(ids)):
        theirs[row["job_id"]].append(Delivery(state=DeliveryState(row.pop("state")), **row))
    return tuple(
        Job(state=JobState(row.pop("state")), deliveries=tuple(theirs[row["id"]]), **row)
        for row in reversed(rows)
    )


def _rows(
    connection: Connection, record: type[Record], table: Table, where: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """The columns that the record has fields for, oldest first."""
    columns = [table.c[field.name] for field in fields(record) if field.name in table.c]
    return [
        dict(row) for row in connection.execute(select(*columns).where(where).order_by(table.c.id)).mappings()
    ]
