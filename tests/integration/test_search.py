"""Finding jobs, on SQLite and on Postgres."""

import itertools
import time
from dataclasses import replace
from datetime import date

import pytest
from sqlalchemy import event

from kubnode.admin.search import Filters, every_match, find_job, search, widen
from kubnode.queue.attempts import claim_job
from kubnode.queue.jobs import JobOptions
from kubnode.store.retention import forget
from kubnode.store.tables import jobs
from tests.support.jobs import STUDY_UID, SUBJECT, analyse, commit, deliver, queue, rows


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


def test_a_search_takes_names_and_parts_of_ids_in_any_case_until_they_are_purged(store):
    def found(text, **options):
        return [job.id for job in search(store, widen(store, Filters(text), **options)).jobs]

    people = (
        ("Smith^John", "ACC2027-0002"),
        ("O'Brien-Møller^Zoë=山田^太郎", "ACC2027-00021"),
        ("Smithson^Al", "X"),
    )
    for name, accession in people:
        analyse(
            store, accession[-2:], subject=replace(SUBJECT, patient_name=name, accession_number=accession)
        )
    for text in ("smith, john", "JOHN SMITH", "Smith^John", "smith j", "#1", " # 1"):
        assert found(text) == [1], text
    for text in ("obrien", "O\u2019BRIEN", "moller zoe", "Zoe\u0308", "太郎", "0021", "2"):
        assert found(text) == [2], text
    assert found("SMITH") == [3, 1] and found("acc2027") == [2, 1]
    assert found("ACC2027-0002") == [1] and found("ACC2027-0002", always=True) == [2, 1]
    for text in ("", "%", "_", "smith zoe", "mi", "#9", "a " * 5000, "\0", "\udc80", "' OR ''='"):
        assert found(text) == [], text

    deliver(store)
    forget(store, [1])
    assert found("smith") == [3] and "smith" not in str(dict(rows(store, jobs)[0])).lower()


def studies(store):
    for day, description in ((3, "XR KUB"), (None, None), (1, "ct Nieren"), (3, "Échographie"), (None, None)):
        details = {"study_date": day and f"2027-01-0{day}", "study_description": description}
        queue(store, subject=replace(SUBJECT, **details))


def test_jobs_are_filtered_by_study_date_and_description(store):
    studies(store)
    assert numbers(store, description="echo") == [4] and numbers(store, description="NIEREN, CT") == [3]
    assert numbers(store, study_from=date(2027, 1, 3)) == [4, 1]
    assert numbers(store, study_from=date(2027, 1, 1), study_to=date(2027, 1, 1)) == [3]


@pytest.mark.parametrize(
    ("order", "expected"),
    [("-study_date", [4, 1, 3, 5, 2]), ("study_date", [3, 1, 4, 2, 5]), ("description", [3, 4, 1, 2, 5])],
)
def test_sorted_pages_lead_both_ways_with_unknown_values_last(store, order, expected):
    def page(**place):
        return [job.id for job in search(store, Filters(), 2, order=order, **place).jobs]

    studies(store)
    assert page() == expected[:2]
    for index, number in enumerate(expected):
        assert page(before=number) == expected[index + 1 : index + 3]
        assert page(after=number) == expected[max(index - 2, 0) : index]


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
