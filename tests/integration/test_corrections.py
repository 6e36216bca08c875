"""An image that comes again: a resend, a correction, a copy, or another patient's under the same UID."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kubnode.admin.jobs import resend, retry
from kubnode.admin.replaced import list_replaced, note_kept, note_removed
from kubnode.config import Config
from kubnode.dicom.read.ct.slices import describe
from kubnode.queue.attempts import claim_job
from kubnode.queue.deliveries import claim_batch
from kubnode.queue.jobs import InstanceRecord, JobOptions
from kubnode.queue.leases import expire_leases
from kubnode.queue.series import close_study, wait_for_the_rest
from kubnode.queue.studies import ReceivedSlice, StudyTimeouts, add_to_study, next_quiet_study
from kubnode.service.studies import plan
from kubnode.service.worker import earlier_results
from kubnode.store.retention import DAY_S, purge
from kubnode.store.tables import deliveries, jobs
from tests.support.jobs import SUBJECT, WEEK, analyse, commit, deliver, let_time_pass, queue, rows
from tests.support.node import peer
from tests.support.series import ct_series

IMAGE = {"uid": "1.2.3", "pacs": ["sc"]}
MOVED = IMAGE | {"subject": replace(SUBJECT, filing="second patient")}
PRIOR = JobOptions(skip="A prior.")
# The ways in which a job sends nothing to the peer of the first result.
UNSENT_THERE = {
    "prior": {"terms": PRIOR, "pacs": ["sc"]},
    "trial": {"terms": JobOptions(silent=True), "pacs": ["sc"]},
    "prior in a trial": {"terms": replace(PRIOR, silent=True), "pacs": ["sc"]},
    "other peers": {"viewer": ["sc"]},
}


def fates(store):
    return [(row["result_key"], row["state"], row["replaced_by"]) for row in rows(store, deliveries)]


def to_remove(store):
    with store.reading() as connection:
        replaced = [result for result in list_replaced(connection) if not result.possibly_misfiled]
    return [row["result_key"] for result in replaced for row in result.objects]


def to_check(store):
    with store.reading() as connection:
        listed = list_replaced(connection)
    return [(each.job["id"], each.peer, each.later_job) for each in listed if each.possibly_misfiled]


def filed_under(patient, **received):
    """With a UID of its own."""
    return {"subject": replace(SUBJECT, filing=patient), "pacs": ["sc"]} | received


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
    for key, received in (("first", IMAGE), ("second", MOVED), ("first", IMAGE)):
        assert analyse(store, key, **received)[0] == "done"
        deliver(store)
    assert fates(store) == [("first", "sent", 2), ("second", "sent", 3), ("first", "sent", None)]
    assert to_remove(store) == ["second"]  # the first's UIDs are those of the result that stands


def test_what_is_no_correction_replaces_nothing(store):
    analyse(store, "first", **IMAGE)
    analyse(store, "another patient's picture", pixels="other", **MOVED)
    analyse(store, "another archive's", uid="1.2.3", sender="vna", vna=["sc"])
    analyse(store, "a trial's", terms=JobOptions(silent=True), **IMAGE)
    assert {fate[1:] for fate in fates(store)} == {("pending", None)}
    assert [row["replaced_by"] for row in rows(store, jobs)] == [None] * 4


def test_a_correction_from_the_archive_replaces_the_modalitys_result_at_every_peer(store):
    analyse(store, "first", sender="room", viewer=["sc"], **IMAGE)
    analyse(store, "second", **MOVED)
    assert {(row["peer"], row["state"]) for row in rows(store, deliveries, deliveries.c.job_id == 1)} == {
        ("pacs", "cancelled"),
        ("viewer", "cancelled"),
    }


def test_a_correction_waits_for_the_job_before_it_and_holds_up_no_other(store):
    queue(store, **IMAGE), queue(store, **MOVED), queue(store)
    first = claim_job(store)
    assert (claim_job(store).job_id, claim_job(store)) == (3, None)
    commit(store, first, "first")
    assert [earlier.key for earlier in earlier_results(claim_job(store))] == ["first"]


def test_a_replaced_result_whose_sender_died_is_not_tried_again_but_may_be_at_the_peer(store):
    analyse(store, "first", **IMAGE)
    claim_batch(store, "pacs")
    analyse(store, "second", **MOVED)
    let_time_pass(store, 60)
    expire_leases(store.engine)
    assert fates(store) == [("first", "cancelled", 2), ("second", "pending", None)]
    assert to_remove(store) == ["first"]


def test_an_old_job_that_is_retried_does_not_undo_a_correction(store):
    queue(store, terms=JobOptions(skip="A prior."), **IMAGE)
    analyse(store, "right patient", **MOVED)
    retry(store, Config(peers={"pacs": peer("PACS", 104)}), 1, "admin")
    assert commit(store, claim_job(store), "wrong patient") == (
        "skipped",
        "Job 2 has a later version of the image.",
    )
    assert fates(store) == [("right patient", "pending", None)]


def test_a_trial_knows_a_resend_and_its_images_get_their_results_if_sent_again_after_it(store):
    silent = IMAGE | {"terms": JobOptions(silent=True)}
    assert [analyse(store, **received)[0] for received in (silent, silent)] == ["done", "skipped"]
    assert fates(store) == []
    assert analyse(store, **IMAGE)[0] == "done"
    assert fates(store) == [("key", "pending", None)]


def first_result(store, fate):
    analyse(store, "first", **IMAGE)
    if fate != "waiting":
        deliver(store)
    if fate == "purged":
        let_time_pass(store, 8 * DAY_S)
        assert purge(store, WEEK) == 1


@pytest.mark.parametrize("fate", ["waiting", "purged"])
@pytest.mark.parametrize("way", UNSENT_THERE)
def test_a_correction_that_sends_nothing_there_still_cancels_or_lists_the_first_result(store, way, fate):
    first_result(store, fate)
    analyse(store, "second", uid=IMAGE["uid"], subject=MOVED["subject"], **UNSENT_THERE[way])
    first, *others = fates(store)
    assert first == ("first", "cancelled" if fate == "waiting" else "sent", 2)
    assert others == [("second", "pending", None)] * (way == "other peers")
    assert (to_remove(store), to_check(store)) == (["first"] * (fate != "waiting"), [])


@pytest.mark.parametrize("fate", ["waiting", "purged"])
@pytest.mark.parametrize("way", [*UNSENT_THERE, "plain"])
def test_the_same_pixels_under_new_uids_and_another_patient_are_listed_and_hold_nothing_back(
    store, way, fate
):
    first_result(store, fate)
    analyse(store, "second", subject=MOVED["subject"], **UNSENT_THERE.get(way, {"pacs": ["sc"]}))
    first, *others = fates(store)
    assert first == ("first", "pending" if fate == "waiting" else "sent", None)
    assert others == [("second", "pending", None)] * (way in ("plain", "other peers"))
    assert (to_remove(store), to_check(store)) == ([], [(1, "pacs", 2)])


@pytest.mark.parametrize("way", UNSENT_THERE)
def test_a_resend_under_another_model_that_sends_nothing_there_leaves_the_first_result(store, way):
    first_result(store, "waiting")
    analyse(store, "another model's", uid=IMAGE["uid"], **UNSENT_THERE[way])
    analyse(store, "a duplicate in the same study", **UNSENT_THERE[way])
    assert to_check(store) == []
    analyse(
        store,
        "another picture, or the same one compressed with loss",
        pixels="other",
        uid=IMAGE["uid"],
        subject=MOVED["subject"],
        **UNSENT_THERE[way],
    )
    assert (fates(store)[0], to_remove(store)) == (("first", "pending", None), [])
    assert (1, "pacs", 4) in to_check(store)


def test_a_film_whose_pixels_are_corrected_as_a_prior_is_listed(store):
    first_result(store, "sent")
    assert analyse(store, "flipped", pixels="other", terms=PRIOR, **IMAGE) == ("skipped", "A prior.")
    assert to_remove(store) == ["first"]


@pytest.mark.parametrize(("terms", "shared"), [(None, {}), (PRIOR, {}), (PRIOR, {"viewer": ["sc"]})])
def test_two_archives_with_the_same_image_under_patients_of_their_own_cancel_nothing(store, terms, shared):
    analyse(store, "first", **IMAGE, **shared)
    analyse(
        store,
        "second",
        uid="1.2.3",
        sender="vna",
        subject=MOVED["subject"],
        terms=terms,
        vna=["sc"],
        **shared,
    )
    assert {fate[1:] for fate in fates(store)} == {("pending", None)}
    assert to_check(store) == [(1, peer, 2) for peer in ("pacs", *shared)]


def test_a_prior_that_was_compared_keeps_no_result_and_is_analysed_when_it_is_retried(store):
    first_result(store, "sent")
    analyse(store, "second", terms=PRIOR, **MOVED)
    prior = rows(store, jobs)[1]
    assert [prior[key] for key in ("outcome", "summary", "objects", "folder")] == [
        "skipped",
        None,
        None,
        None,
    ]
    retry(store, Config(peers={"pacs": peer("PACS", 104)}), 2, "admin")
    assert commit(store, claim_job(store), "second") == ("done", None)
    assert fates(store) == [("first", "sent", 2), ("second", "pending", None)]


def test_an_old_job_that_is_retried_does_not_undo_a_correction_that_was_a_prior(store):
    for received in (IMAGE, MOVED):
        queue(store, terms=PRIOR, **received)
    commit(store, claim_job(store))
    retry(store, Config(peers={"pacs": peer("PACS", 104)}), 1, "admin")
    assert commit(store, claim_job(store), "wrong patient")[0] == "skipped"
    assert fates(store) == []


def test_a_not_analysed_capture_under_a_corrected_patient_is_listed(store):
    analyse(store, "first", "skipped", pixels=None, **IMAGE)
    analyse(store, "second", "skipped", pixels=None, **MOVED)
    assert to_check(store) == [(1, "pacs", 2)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_copy_that_finishes_first_or_at_the_same_time_lists_the_earlier_result(store, workers):
    queue(store, **filed_under("wrong")), queue(store, **filed_under("right"))
    attempts = [claim_job(store), claim_job(store)][::-1]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda attempt: commit(store, attempt, f"key {attempt.job_id}"), attempts))
    assert to_check(store) == [(1, "pacs", 2)]


def test_a_result_marked_as_rightly_filed_is_listed_again_only_for_a_new_patient_or_study(store):
    analyse(store, "first", **filed_under("first"))
    copy = filed_under("anonymous", uid="1.2.4")
    analyse(store, "copy", **copy)
    assert note_kept(store, 1, "pacs", "admin") == 1
    analyse(store, "copy", **copy)
    assert to_check(store) == []
    analyse(store, "third", **filed_under("third"))
    assert to_check(store) == [(2, "pacs", 4), (1, "pacs", 4)]


def test_a_possibly_misfiled_result_cannot_be_marked_as_removed_before_it_is_sent(store):
    analyse(store, "first", **filed_under("wrong"))
    analyse(store, "second", **filed_under("right"))
    assert note_removed(store, 1, "pacs", "admin", possibly_misfiled=True) == 0
    deliver(store)
    assert note_removed(store, 1, "pacs", "admin", possibly_misfiled=True) == 1
    assert to_check(store) == []
    resend(store, Config(peers={"pacs": peer("PACS", 104)}), 1, "admin")
    assert to_check(store) == [(1, "pacs", 2)]


@pytest.mark.parametrize("terms", [JobOptions(), PRIOR])
def test_a_ct_that_is_corrected_while_it_waits_for_slices_sends_nothing_under_the_first_patient(store, terms):
    timeouts = StudyTimeouts(quiet_s=100, longest_s=6000)

    def receive(datasets, subject, terms):
        for dataset in datasets:
            (file := store.spool.new_image()).touch()
            uids = dataset.SOPInstanceUID, dataset.SeriesInstanceUID, dataset.StudyInstanceUID
            instance = InstanceRecord("pacs", "PACS", "127.0.0.1", dataset.SOPClassUID, *uids)
            image = ReceivedSlice(file, instance, describe(dataset).to_json(), "association", "process")
            add_to_study(store, image, subject, {"pacs": ["sc"]}, terms, timeouts)
        let_time_pass(store, 101)
        study = next_quiet_study(store, timeouts)
        close_study(store, study, plan(study)[0])

    receive(datasets := ct_series(), SUBJECT, JobOptions())
    assert wait_for_the_rest(store, claim_job(store), timeouts)
    receive(datasets, replace(SUBJECT, patient_id="RIGHT", filing="right"), terms)
    let_time_pass(store, DAY_S)
    while attempt := claim_job(store):
        commit(store, attempt, attempt.history.job["patient_id"])
    assert fates(store) == [("RIGHT", "pending", None)] * (terms.skip is None)
