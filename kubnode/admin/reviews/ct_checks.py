"""What a patient's CT says about a film. Until a reader has reviewed the film, that is model-labelled."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from kubnode.admin.reviews.cases import CASES
from kubnode.admin.reviews.records import JobCase, ReportedMark
from kubnode.config import ReviewSettings
from kubnode.store.ct_pairs import conflicts
from kubnode.store.database import Store
from kubnode.store.tables import ReviewQueue, cases, reviews


@dataclass(frozen=True)
class CtCheck:
    ct: JobCase
    days: int  # between the two studies
    false_marks: tuple[int, ...]  # the numbers of the film's marks that are likely false
    missed: tuple[ReportedMark, ...]  # the CT's stones that the film's result has likely missed
    is_clear: bool  # the CT shows the whole urinary tract, and no stone


def ct_check(store: Store, settings: ReviewSettings, case: JobCase) -> CtCheck | None:
    """None unless it is a film with a CT within `ct_within_days`."""
    with store.reading() as connection:
        return next(
            (check for _, check in _checks(connection, settings, cases.c.job_id == case.job_id)), None
        )


def model_labelled(store: Store, settings: ReviewSettings) -> list[tuple[JobCase, CtCheck]]:
    """The unreviewed films of the instructive queue whose CT is clear, or conflicts with their marks."""
    waiting = cases.c.queue + "" == ReviewQueue.INSTRUCTIVE, cases.c.is_offered, cases.c.readings + 0 == 0
    with store.reading() as connection:
        found = _checks(connection, settings, cases.c.ct_job_id > 0, *waiting)
    return [(film, check) for film, check in found if check.is_clear or check.false_marks or check.missed]


def _checks(
    connection: Connection, settings: ReviewSettings, *where: ColumnElement[bool]
) -> list[tuple[JobCase, CtCheck]]:
    where = (*where, cases.c.ct_days <= settings.ct_within_days)
    films = connection.execute(CASES.where(*where).order_by(cases.c.job_id + 0)).mappings().all()
    theirs = select(cases.c.ct_job_id).where(*where).correlate(None)
    scans = {
        row["job_id"]: row for row in connection.execute(CASES.where(cases.c.job_id.in_(theirs))).mappings()
    }
    ct_reviews = defaultdict(list)
    for review in connection.execute(select(reviews).where(reviews.c.job_id.in_(theirs))).mappings():
        ct_reviews[review["job_id"]].append(review)
    checks = []
    for film in films:
        if row := scans.get(film["ct_job_id"]):  # on Postgres it may have been purged just now
            ct, found = JobCase.of(row), conflicts(film, row, ct_reviews[row["job_id"]])
            missed = tuple(mark for mark in ct.marks if mark.number in found.missed)
            check = CtCheck(ct, film["ct_days"], tuple(found.false_marks), missed, found.is_clear)
            checks.append((JobCase.of(film), check))
    return checks
