"""One SOP Instance UID that comes again: a resend, a correction, or another patient's image."""

from dataclasses import replace

from kubnode.config import Config
from kubnode.jobs import actions
from kubnode.jobs.arrivals import Terms
from kubnode.jobs.attempts import claim_job
from kubnode.jobs.leases import expire_leases
from kubnode.jobs.parcels import claim_parcel
from kubnode.jobs.replaced import list_stale
from kubnode.jobs.retention import DAY_S, purge
from kubnode.jobs.tables import deliveries, jobs
from tests.support.jobs import SUBJECT, WEEK, analyse, commit, deliver, let_time_pass, queue, rows
from tests.support.node import peer

IMAGE = {"uid": "1.2.3", "pacs": ["sc"]}
MOVED = IMAGE | {"subject": replace(SUBJECT, filing="second patient")}


def fates(store):
    return [(row["result_key"], row["state"], row["replaced_by"]) for row in rows(store, deliveries)]


def to_remove(store):
    with store.reading() as connection:
        return [row["result_key"] for stale in list_stale(connection, 10) for row in stale.objects]


def test_a_correction_cancels_what_waits_and_lists_what_was_sent_even_after_retention(store):
    analyse(store, "first", **IMAGE)
    deliver(store)
    let_time_pass(store, 8 * DAY_S)
    assert purge(store, WEEK) == 1
    analyse(store, "new pixels", pixels="other", **IMAGE)
    analyse(store, "new patient", pixels="other", **MOVED)
    assert fates(store) == [
        ("first", "sent", 2),
        ("new pixels", "cancelled", 3),
        ("new patient", "pending", None),
    ]
    assert [row["replaced_by"] for row in rows(store, jobs)] == [2, 3, None]
    assert to_remove(store) == ["first"]


def test_a_correction_that_is_undone_sends_the_first_result_again(store):
    for key, arrival in (("first", IMAGE), ("second", MOVED), ("first", IMAGE)):
        assert analyse(store, key, **arrival)[0] == "done"
        deliver(store)
    assert fates(store) == [("first", "sent", 2), ("second", "sent", 3), ("first", "sent", None)]
    assert to_remove(store) == ["second"]  # the first's UIDs are those of the result that stands


def test_what_is_no_correction_replaces_nothing(store):
    analyse(store, "first", **IMAGE)
    analyse(store, "another patient's picture", pixels="other", **MOVED)
    analyse(store, "another archive's", uid="1.2.3", sender="vna", vna=["sc"])
    analyse(store, "a trial's", terms=Terms(silent=True), **IMAGE)
    assert {fate[1:] for fate in fates(store)} == {("pending", None)}
    assert [row["replaced_by"] for row in rows(store, jobs)] == [None] * 4


def test_a_correction_from_the_archive_replaces_the_modalitys_result_there_alone(store):
    analyse(store, "first", sender="room", viewer=["sc"], **IMAGE)
    analyse(store, "second", **MOVED)
    assert {(row["peer"], row["state"]) for row in rows(store, deliveries, deliveries.c.job_id == 1)} == {
        ("pacs", "cancelled"),
        ("viewer", "pending"),
    }


def test_a_correction_waits_for_the_job_before_it_and_holds_up_no_other(store):
    queue(store, **IMAGE), queue(store, **MOVED), queue(store)
    first = claim_job(store)
    assert (claim_job(store).job_id, claim_job(store)) == (3, None)
    commit(store, first, "first")
    assert [earlier.key for earlier in claim_job(store).lineage.earlier()] == ["first"]


def test_a_replaced_result_whose_sender_died_is_not_tried_again_but_may_be_at_the_peer(store):
    analyse(store, "first", **IMAGE)
    claim_parcel(store, "pacs")
    analyse(store, "second", **MOVED)
    let_time_pass(store, 60)
    expire_leases(store.engine)
    assert fates(store) == [("first", "cancelled", 2), ("second", "pending", None)]
    assert to_remove(store) == ["first"]


def test_an_old_job_that_is_retried_does_not_undo_a_correction(store):
    queue(store, terms=Terms(skip="A prior."), **IMAGE)
    analyse(store, "right patient", **MOVED)
    actions.retry(store, Config(peers={"pacs": peer("PACS", 104)}), 1, "admin")
    assert commit(store, claim_job(store), "wrong patient") == (
        "skipped",
        "Job 2 has a later version of the image.",
    )
    assert fates(store) == [("right patient", "pending", None)]


def test_a_trial_knows_a_resend_and_its_images_get_their_results_if_sent_again_after_it(store):
    silent = IMAGE | {"terms": Terms(silent=True)}
    assert [analyse(store, **arrival)[0] for arrival in (silent, silent)] == ["done", "skipped"]
    assert fates(store) == []
    assert analyse(store, **IMAGE)[0] == "done"
    assert fates(store) == [("key", "pending", None)]
