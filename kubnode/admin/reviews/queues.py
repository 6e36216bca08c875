"""Hands out the cases of the two queues, so that different readers get different ones."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from kubnode.admin.filters import bounded
from kubnode.admin.reviews.cases import CASES
from kubnode.admin.reviews.images import archive_of
from kubnode.admin.reviews.records import JobCase
from kubnode.config import Config, ReviewSettings
from kubnode.store.database import Store
from kubnode.store.tables import Now, ReviewQueue, StudyState, case_fetches, cases, reservations, reviews

RESERVED_S = 900
PASSED_OVER_S = 900  # for a case whose images could not be fetched

_IS_HELD = reservations.c.ends_at > Now()
_FETCH_FAILED = (
    exists()
    .where(
        case_fetches.c.job_id == cases.c.job_id,
        case_fetches.c.state + "" == StudyState.FAILED,
        case_fetches.c.finished_at > Now() - PASSED_OVER_S,
    )
    .correlate(cases)
)


@dataclass(frozen=True)
class QueueCount:
    waiting: int
    reviewed: int  # for the sample: only those that count in figures
    by_ct: int  # of those that wait: films on which a CT suggests a false mark or a miss


def next_cases(
    store: Store,
    config: Config,
    reader: str,
    queue: ReviewQueue,
    count: int = 3,
    *,
    double: bool = False,
    exclude: Collection[int] = (),
    modality: str | None = None,
    model_digest: str | None = None,
) -> list[JobCase]:
    """The reader's current case, and those after it. They are reserved, and keep their order.

    With `double`, a case is handed out until two readers have it. `exclude` are the cases that the reader
    has open or is still saving; they stay reserved.
    """
    exclude = list(map(bounded, exclude))
    chosen = {"modality": modality, "model_digest": model_digest}
    within = _in_queue(config, queue)
    within += [cases.c[name] == value for name, value in chosen.items() if value is not None]
    free = [
        *within,
        cases.c.job_id.not_in(exclude),
        ~_FETCH_FAILED,
        *_is_free_for(reader, 2 if double else 1),
    ]
    own = reservations.c.reader == reader
    with store.engine.begin() as connection:
        if connection.dialect.name == "postgresql":  # on SQLite the transaction holds the only write lock
            connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(reservations.name), 0)))
        held = select(reservations.c.job_id).where(own, _IS_HELD).order_by(reservations.c.id)
        ids = list(
            connection.scalars(held.where(exists().where(cases.c.job_id == reservations.c.job_id, *free)))
        )
        ids = ids[:count]
        ids += _first(connection, config.review, queue, count - len(ids), *free, cases.c.job_id.not_in(ids))
        connection.execute(delete(reservations).where(own, reservations.c.job_id.not_in(exclude)))
        connection.execute(update(reservations).where(own, _IS_HELD).values(ends_at=Now() + RESERVED_S))
        for job_id in ids:
            connection.execute(
                insert(reservations).values(job_id=job_id, reader=reader, ends_at=Now() + RESERVED_S)
            )
        if queue is ReviewQueue.SAMPLE:
            _draw(connection, ids, within)
        found = {
            row["job_id"]: row for row in connection.execute(CASES.where(cases.c.job_id.in_(ids))).mappings()
        }
    return [JobCase.of(found[job_id]) for job_id in ids if job_id in found]


def release(store: Store, reader: str) -> None:
    """Others may have the reader's cases at once. A review that is still on its way is saved all the same."""
    with store.engine.begin() as connection:
        own = update(reservations).where(reservations.c.reader == reader, _IS_HELD)
        connection.execute(own.values(ends_at=Now()))


def queue_counts(store: Store, config: Config) -> dict[ReviewQueue, QueueCount]:
    counts = {}
    with store.reading() as connection:

        def count(*where: ColumnElement[bool]) -> int:
            return int(connection.scalar(select(func.count()).select_from(cases).where(*where)) or 0)

        for queue in ReviewQueue:
            waiting = *_in_queue(config, queue), cases.c.readings + 0 == 0
            used = cases.c.is_sampled if queue is ReviewQueue.SAMPLE else cases.c.queue + "" == queue
            counts[queue] = QueueCount(
                count(*waiting),
                count(cases.c.readings > 0, used, ~cases.c.is_corrected),
                count(*waiting, *_conflicts_with_ct(config.review))
                if queue is ReviewQueue.INSTRUCTIVE
                else 0,
            )
    return counts


def _in_queue(config: Config, queue: ReviewQueue) -> list[ColumnElement[bool]]:
    """A case whose images are gone for good waits in none."""
    senders = [name for name in config.peers if archive_of(config, name)]
    can_be_shown = cases.c.cleared_from.is_(None) | cases.c.cleared_from.in_(senders)
    return [cases.c.queue == queue, cases.c.is_offered, can_be_shown]


def _is_free_for(reader: str, readers: int) -> list[ColumnElement[bool]]:
    others = select(func.count()).where(
        reservations.c.job_id == cases.c.job_id, reservations.c.reader != reader, _IS_HELD
    )
    return [
        cases.c.readings + others.correlate(cases).scalar_subquery() < readers,
        ~exists().where(reviews.c.job_id == cases.c.job_id, reviews.c.reader == reader).correlate(cases),
    ]


def _conflicts_with_ct(settings: ReviewSettings) -> list[ColumnElement[bool]]:
    return [cases.c.ct_conflicts > 0, cases.c.ct_days <= settings.ct_within_days]


def _first(
    connection: Connection,
    settings: ReviewSettings,
    queue: ReviewQueue,
    count: int,
    *where: ColumnElement[bool],
) -> list[int]:
    """What a CT says never changes the order of the sample."""
    query, ids = select(cases.c.job_id).where(*where), []
    if queue is ReviewQueue.INSTRUCTIVE:
        first = query.where(*_conflicts_with_ct(settings)).order_by(cases.c.position + 0)
        ids = list(connection.scalars(first.limit(count)))
    rest = query.where(cases.c.job_id.not_in(ids)).order_by(cases.c.position)
    return [*ids, *connection.scalars(rest.limit(count - len(ids)))]


def _draw(connection: Connection, handed_out: Sequence[int], within: list[ColumnElement[bool]]) -> None:
    """A case that a reader picked by hand joins the sample only once the random order has reached it.

    Counting it earlier would favour the cases that people pick. Never counting it would leave those out.
    """
    joining = update(cases).where(~cases.c.is_sampled).values(is_sampled=True)
    connection.execute(joining.where(cases.c.job_id.in_(handed_out)))
    unreviewed = select(cases.c.position).where(*within, cases.c.readings + 0 == 0).order_by(cases.c.position)
    reached = connection.scalar(unreviewed.where(~_FETCH_FAILED).limit(1))
    passed = [] if reached is None else [cases.c.position < reached]
    connection.execute(joining.where(*within, cases.c.readings > 0, *passed))
