"""Reviews outlive their jobs, name no patient, and go when a patient is deleted."""

import pytest
from sqlalchemy import update

from kubnode.admin.audit import trail
from kubnode.admin.jobs import delete
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.images import case_images
from kubnode.admin.reviews.queues import next_cases
from kubnode.admin.reviews.saving import ReviewError
from kubnode.cli.jobs.selection import Selection
from kubnode.config import Config
from kubnode.queue.jobs import JobOptions
from kubnode.store.case_retention import LATE_S
from kubnode.store.retention import Retention, purge
from kubnode.store.tables import ReviewQueue, cases, reservations, reviews
from tests.support.cases import add_result, review, reviewed_cases, sampled_cases
from tests.support.jobs import STUDY_UID, bytes_under, rows

SILENT = JobOptions(silent=True)
AT_ONCE = Retention(0, 0, review_days=365)


def take(store, reader="ann"):
    return next_cases(store, Config(), reader, ReviewQueue.SAMPLE)


def test_a_review_outlives_its_job_and_then_its_uids(store, settings):
    add_result(store, "left", patient="ID-73519", terms=SILENT)
    (case,) = take(store)
    review(store, case, "ann", note="Quimby again")
    unreviewed = add_result(store, terms=SILENT)
    assert purge(store, AT_ONCE) == 2

    (kept,) = sampled_cases(store)
    assert (kept.case.patient, kept.case.month, kept.case.station) == (case.patient, "2026-03", "XR1")
    assert (kept.case.marks[0].outline[0].area, kept.review.accepted, kept.review.note) == (64, {1}, "")
    assert find_case(store, unreviewed.job_id) is None
    assert STUDY_UID in str(rows(store, cases))
    with pytest.raises(ReviewError, match="has been purged"):
        review(store, unreviewed, "ann")
    review(store, case, "bo", note="Quimby")

    purge(store, Retention(0, 0, review_days=0))
    assert "review.keep_days" in case_images(store, Config(), case.job_id).reason
    assert len(sampled_cases(store)[0].reviews) == 2
    stored = bytes_under(settings.data_dir) + str([rows(store, cases), rows(store, reviews)]).encode()
    assert not [text for text in ("Quimby", "73519", STUDY_UID, "2026-03-10") if text.encode() in stored]


def test_a_review_that_is_on_its_way_when_its_job_is_purged_is_still_saved(store):
    for _ in range(2):
        add_result(store, terms=SILENT)
    late, never = take(store)
    purge(store, AT_ONCE)
    assert not take(store, "bo")
    review(store, late, "ann")
    with store.engine.begin() as connection:
        connection.execute(update(reservations).values(ends_at=reservations.c.ends_at - 2 * LATE_S))
    purge(store, AT_ONCE)

    assert [each.case.job_id for each in sampled_cases(store)] == [late.job_id]
    assert find_case(store, never.job_id) is None


def test_once_a_result_is_deleted_its_copy_in_a_backfill_is_handed_out(store):
    same, backfill = {"patient": "7", "pixels": "same"}, JobOptions(1, True, None, 1, 1)
    first, copy = add_result(store, terms=SILENT, **same), add_result(store, terms=backfill, **same)
    review(store, first, "bo")
    delete(store, [first.job_id], "an admin")

    assert [case.job_id for case in take(store)] == [copy.job_id]


def test_deleting_a_patient_deletes_their_reviews_even_of_purged_jobs(store):
    old, similar = (add_result(store, "left", patient=each, terms=SILENT) for each in ("012", "12"))
    review(store, old, "ann")
    review(store, similar, "ann")
    purge(store, AT_ONCE)
    review(store, new := add_result(store, patient="012"), "ann")

    assert Selection(patient_id="012", state="done").numbers_to_delete(store) == [new.job_id]
    assert Selection("012").numbers_to_delete(store) == [old.job_id, new.job_id]
    assert delete(store, Selection(patient_id="012").numbers_to_delete(store), "an admin") == 2
    assert [each.case.job_id for each in reviewed_cases(store)] == [similar.job_id]
    assert {each.job_id for each in trail(store) if each.action == "deleted"} == {old.job_id, new.job_id}
