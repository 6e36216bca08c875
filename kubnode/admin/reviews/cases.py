"""Finds cases, with their reviews."""

from __future__ import annotations

from collections import defaultdict

from sqlalchemy import ColumnElement, Connection, select

from kubnode.admin.filters import bounded
from kubnode.admin.reviews.records import JobCase, ReviewedCase, SavedReview
from kubnode.store.cases import exact_id, pseudonym_key
from kubnode.store.database import Store
from kubnode.store.tables import cases, reviews

CASES = select(*(column for column in cases.c if column.name != "source"))


def find_case(store: Store, job_id: int) -> ReviewedCase | None:
    """It may have no review yet. None if the job has no result, or was purged with no review."""
    with store.reading() as connection:
        return next(iter(read_cases(connection, cases.c.job_id == bounded(job_id))), None)


def disagreements(store: Store) -> list[ReviewedCase]:
    """The newest first. One ends when a reader corrects their review."""
    with store.reading() as connection:
        found = read_cases(connection, cases.c.readings > 1, ~cases.c.is_corrected)
    return [each for each in reversed(found) if each.is_disputed]


def purged_cases_of(store: Store, patient_id: str) -> list[int]:
    """The jobs that no search finds by this ID any more, but whose reviews are kept. For deleting them."""
    with store.reading() as connection:
        theirs = cases.c.exact_id == exact_id(pseudonym_key(connection), patient_id)
        return list(connection.scalars(select(cases.c.job_id).where(theirs, cases.c.purged_at + 0 > 0)))


def read_cases(connection: Connection, *where: ColumnElement[bool]) -> list[ReviewedCase]:
    """Oldest first."""
    # The cases first: on Postgres each query sees a later moment, and a reviewed case needs its review.
    rows = connection.execute(CASES.where(*where).order_by(cases.c.job_id + 0)).mappings().all()
    theirs = select(reviews).where(reviews.c.job_id.in_(select(cases.c.job_id).where(*where)))
    saved = defaultdict(list)
    for row in connection.execute(theirs.order_by(reviews.c.id)).mappings():
        saved[row["job_id"]].append(SavedReview.of(row))
    return [ReviewedCase(JobCase.of(row), tuple(saved[row["job_id"]])) for row in rows]
