"""Finding jobs, on SQLite and on Postgres."""

import itertools
import time
from dataclasses import replace

from sqlalchemy import event

from kubnode.admin.search import Filters, every_match, find_job, search
from kubnode.queue.jobs import JobOptions, claim_job
from kubnode.store.retention import forget
from tests.support.jobs import STUDY_UID, SUBJECT, analyse, commit, deliver, queue


def numbers(store, **filters):
    return [job.id for job in search(store, Filters(**filters)).jobs]


def test_a_job_is_found_by_whatever_an_admin_has_in_hand(store):
    analyse(store, "first", uid="1.2.3")
    analyse(store, "second", subject=replace(SUBJECT, patient_id="Müller 100%", accession_number="0042"))

    for text in ("1", SUBJECT.patient_id, f" {SUBJECT.accession_number}\t", "1.2.3", "first.seg"):
        assert numbers(store, text=text) == [1], text
    assert numbers(store, text="Müller 100%") == numbers(store, text="0042") == [2]
    assert numbers(store, text=STUDY_UID) == numbers(store, uid=STUDY_UID) == [2, 1]
    assert numbers(store, patient_id=SUBJECT.accession_number) == []
    for text in ("", "%", "ID-7351_", "42", "001", "' OR ''='", "9" * 5000, "a\0b", "\udc80", "²"):
        assert numbers(store, text=text) == [], text
    assert numbers(store, number=10**30) == [] and find_job(store, 10**30) is None

    deliver(store)
    forget(store, [1])
    assert numbers(store, text="1.2.3") == [1]
    assert numbers(store, text=SUBJECT.patient_id) == []


def test_filters_narrow_one_another(store):
    analyse(store, "one", sender="room1", pacs=["sc"], vna=["sc"])
    deliver(store, "refused", "vna")
    analyse(store, "two", outcome="failed")
    queue(store, sender="vna", terms=JobOptions(silent=True))

    assert numbers(store, state="failed") == numbers(store, outcome="failed") == [2]
    assert numbers(store, silent=True) == [3]
    assert [numbers(store, peer=name) for name in ("room1", "PACS", "vna")] == [[1], [2, 1], [3, 1]]
    assert numbers(store, delivery="pending") == [2, 1]
    assert numbers(store, delivery="refused", peer="vna") == [1]
    assert numbers(store, delivery="refused", peer="pacs") == []
    assert numbers(store, text=STUDY_UID, state="queued") == [3]
    soon = time.time() + 3600
    assert (numbers(store, since=soon), numbers(store, since=0, until=soon)) == ([], [3, 2, 1])


def test_pages_lead_both_ways_and_do_not_shift_when_jobs_arrive(store):
    def page(**place):
        found = search(store, Filters(), 2, **place)
        return [job.id for job in found.jobs], found.older, found.newer

    for _ in range(5):
        queue(store)
    assert page() == ([5, 4], 4, None)
    queue(store)
    assert page(before=4) == ([3, 2], 2, 3)
    assert page(before=2) == ([1], None, 1)
    assert page(after=1) == ([3, 2], 2, 3)
    assert page(after=4) == ([6, 5], 5, None)
    assert [job.id for job in every_match(store, Filters(), 5)] == [6, 5, 4, 3, 2]


def test_a_jobs_history_has_its_images_deliveries_and_timeline(store):
    analyse(store, uid="1.2.3", pacs=["sc"])
    deliver(store, "refused", reason="No room.")
    history = find_job(store, 1)
    assert [(image.sop_instance_uid, image.calling_ae) for image in history.images] == [("1.2.3", "PACS")]
    assert [(each.kind, each.state, each.reason) for each in history.job.deliveries] == [
        ("sc", "refused", "No room.")
    ]
    assert " ".join(each.state for each in history.events) == "queued running done pending sending refused"


def test_a_job_that_finishes_while_it_is_read_is_never_done_without_its_deliveries(store):
    def history_with_a_commit_after(queries):
        number, attempt, count = queue(store), claim_job(store), itertools.count(1)

        def finish(connection, cursor, statement, *rest):
            if statement.startswith("SELECT") and next(count) == queries:
                commit(store, attempt, f"key{queries}")

        event.listen(store.engine, "after_cursor_execute", finish)
        history = find_job(store, number)
        event.remove(store.engine, "after_cursor_execute", finish)
        return history

    for history in map(history_with_a_commit_after, range(1, 5)):
        assert not history.job.settled
        assert {each.delivery_id for each in history.events} <= {
            None,
            *(each.id for each in history.job.deliveries),
        }
