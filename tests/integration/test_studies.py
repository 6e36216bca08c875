"""When a CT study counts as quiet, and which jobs it makes. Real headers, no pixels, and no waiting."""

from copy import deepcopy
from dataclasses import dataclass, replace

import pytest

from kubnode.admin.progress import arriving_progress
from kubnode.admin.search import Filters, arriving
from kubnode.dicom.read.ct.slices import describe
from kubnode.queue.attempts import claim_job
from kubnode.queue.jobs import InstanceRecord, JobOptions
from kubnode.queue.series import close_study
from kubnode.queue.studies import (
    ReceivedSlice,
    StudyTimeouts,
    add_to_study,
    end_association,
    next_quiet_study,
    note_refusal,
    resume,
)
from kubnode.service.studies import plan
from kubnode.store import processes
from kubnode.store.audit import digest
from kubnode.store.database import Store
from kubnode.store.retention import DAY_S, make_room, purge
from kubnode.store.tables import deliveries, instances, jobs
from tests.support.jobs import SUBJECT, WEEK, bytes_under, commit, deliver, let_time_pass, rows
from tests.support.series import ct_series

TIMEOUTS = StudyTimeouts(quiet_s=100, longest_s=6000)  # long, so that a slow machine changes nothing
THICK = ct_series(range(0, -60, -6), SliceThickness=6, SeriesNumber=2, AcquisitionTime="101010")
THIN = ct_series(range(0, -57, -3), SeriesNumber=3, AcquisitionTime="101010")
LOCALIZER = ct_series([0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesNumber=1)
CORONAL = ct_series(range(0, -30, -3), orientation=(1, 0, 0, 0, 0, -1), BodyPartExamined="ABDOMEN")


@dataclass
class Receiver:
    store: Store
    silent: bool = False
    process = processes.Process(["receiver"], "mark", "127.0.0.1:104")

    def receive(self, datasets, association="one", *, ending="released", sender="pacs", subject=SUBJECT):
        for dataset in datasets:
            file = self.store.spool.new_image()
            file.write_text(str(subject))
            uids = dataset.SOPInstanceUID, dataset.SeriesInstanceUID, dataset.StudyInstanceUID
            instance = InstanceRecord(sender, "PACS", "127.0.0.1", dataset.SOPClassUID, *uids)
            image = ReceivedSlice(file, instance, describe(dataset).to_json(), association, self.process.id)
            add_to_study(
                self.store, image, subject, {sender: ["sc"]}, JobOptions(silent=self.silent), TIMEOUTS
            )
        if ending:
            with self.store.engine.begin() as connection:
                end_association(connection, association, TIMEOUTS, clean=ending == "released")

    def after(self, seconds, *, alive=True):
        """The jobs that are made once so much time has passed, as their state and number of slices."""
        let_time_pass(self.store, seconds)
        if alive:
            processes.report(self.store, self.process, models={}, faults=[])
        added = []
        while study := next_quiet_study(self.store, TIMEOUTS):
            chosen, gaps = plan(study)
            added += close_study(self.store, study, chosen, gaps=gaps)
        return [(job["state"], job["slices"]) for job in rows(self.store, jobs, jobs.c.id.in_(added))]

    def analyse(self, key):
        commit(self.store, claim_job(self.store), key, pixels=key)
        deliver(self.store)


@pytest.fixture
def receiver(store):
    return Receiver(store)


def test_quiet_counts_from_the_end_of_the_last_association(receiver):
    receiver.receive(THICK[:5], "one", ending=None)
    receiver.receive(THICK[5:], "two")
    assert receiver.after(1000) == []
    receiver.receive([], "one")
    assert (receiver.after(50), receiver.after(51)) == ([], [("queued", 10)])
    assert receiver.after(10_000) == []


def test_an_association_that_is_never_closed_holds_a_study_only_until_its_deadline(receiver):
    receiver.receive(THICK, ending=None)
    assert (receiver.after(5900), receiver.after(101)) == ([], [("queued", 10)])


@pytest.mark.parametrize("trouble", ["abort", "refusal", "restart", "kill"])
def test_quiet_is_longer_after_trouble(receiver, store, trouble):
    receiver.after(0)
    receiver.receive(THICK, ending={"abort": "aborted", "kill": None}.get(trouble, "released"))
    if trouble == "refusal":
        with store.engine.begin() as connection:
            note_refusal(connection, "pacs", TIMEOUTS)
    if trouble == "restart":
        let_time_pass(store, DAY_S)
        resume(store, TIMEOUTS)
    assert (receiver.after(500, alive=False), receiver.after(101, alive=False)) == ([], [("queued", 10)])


def test_a_sender_that_comes_back_after_an_abort_ends_the_longer_wait(receiver):
    receiver.receive(THICK[:5], "one", ending="aborted")
    receiver.receive(THICK[5:], "two")
    assert receiver.after(101) == [("queued", 10)]


def test_an_image_that_comes_while_the_study_is_being_closed_is_waited_for(receiver, store):
    receiver.receive(THICK[:9])
    let_time_pass(store, 101)
    study = next_quiet_study(store, TIMEOUTS)
    receiver.receive(THICK[9:])
    assert close_study(store, study, plan(study)[0]) == []
    assert receiver.after(101) == [("queued", 10)]


def test_gaps_are_waited_for_and_then_left_to_the_worker_to_report(receiver):
    receiver.receive(LOCALIZER + THIN[:8] + THIN[11:])
    assert receiver.after(5900) == []
    assert receiver.after(101) == [("queued", 16), ("skipped", 0)]


def test_a_gap_that_fills_in_time_gives_one_job(receiver):
    receiver.receive(THIN[:8] + THIN[11:])
    assert receiver.after(1000) == []
    receiver.receive(THIN[8:11])
    assert receiver.after(101) == [("queued", 19)]


def test_late_slices_and_a_better_series_each_replace_what_came_before(receiver, store):
    for key, datasets, slices in (("part", THICK[:8], 8), ("whole", THICK[8:], 10), ("thin", THIN, 19)):
        receiver.receive(datasets)
        assert receiver.after(101) == [("queued", slices)]
        receiver.analyse(key)
    assert [row["replaced_by"] for row in rows(store, deliveries)] == [2, 3, None]
    receiver.receive(LOCALIZER)
    assert receiver.after(101) == [("skipped", 0)]


def test_a_job_that_has_not_started_gives_way_to_one_with_the_late_slices(receiver, store):
    for datasets in (THICK[:8], THICK[8:]):
        receiver.receive(datasets)
        receiver.after(101)
    assert [(job["state"], job["replaced_by"]) for job in rows(store, jobs)] == [
        ("skipped", 2),
        ("queued", None),
    ]


def test_not_analysed_for_a_study_of_reformats_gives_way_to_its_axial_series(receiver, store):
    for key, datasets in (("not analysed", CORONAL), ("axial", THICK)):
        receiver.receive(datasets)
        receiver.after(101)
        receiver.analyse(key)
    assert [(bool(job["objection"]), job["replaced_by"]) for job in rows(store, jobs)] == [
        (True, 2),
        (False, None),
    ]


def test_a_later_chest_stack_does_not_withdraw_not_analysed_for_the_abdomen(receiver, store):
    chest = ct_series(range(600, 540, -6), SliceThickness=6, SeriesNumber=4, BodyPartExamined="CHEST")
    for key, datasets in (("not analysed", CORONAL), ("chest", chest)):
        receiver.receive(datasets)
        assert [state for state, _ in receiver.after(101)] == ["queued"]
        receiver.analyse(key)
    assert [(row["result_key"], row["replaced_by"]) for row in rows(store, deliveries)] == [
        ("not analysed", None),
        ("chest", None),
    ]


def test_two_patients_or_two_archives_that_share_every_uid_are_never_mixed(receiver, store):
    receiver.receive(THICK[:9])
    receiver.receive(THICK[1:], subject=replace(SUBJECT, filing="second patient"))
    receiver.receive(THICK[:8], sender="vna")
    assert receiver.after(101) == [("queued", 9), ("queued", 9), ("queued", 8)]
    for key in "abc":
        commit(store, claim_job(store), key, pixels=key)
    assert [(row["peer"], row["state"]) for row in rows(store, deliveries)] == [
        (peer, "pending") for peer in ("pacs", "pacs", "vna")
    ]


def test_a_series_that_is_moved_to_another_patients_study_replaces_its_first_result(receiver, store):
    moved = deepcopy(THICK)
    for dataset in moved:
        dataset.StudyInstanceUID = "1.2.3.4"
    for key, datasets in (("wrong patient", THICK), ("right patient", moved)):
        receiver.receive(datasets, subject=replace(SUBJECT, filing=key))
        receiver.after(101)
        commit(store, claim_job(store), key)
    assert [(row["state"], row["replaced_by"]) for row in rows(store, deliveries)] == [
        ("cancelled", 2),
        ("pending", None),
    ]


def test_after_retention_a_resend_of_all_or_of_part_makes_no_second_result(receiver, store, settings):
    receiver.receive(THICK + THIN + THIN[:2] + LOCALIZER)
    receiver.after(101)
    receiver.analyse("thin")
    assert make_room(store, float("inf")) == 0  # late slices would still need the others
    let_time_pass(store, 8 * DAY_S)
    assert purge(store, WEEK) == 3
    left = {(row["file"], row["description"]) for row in rows(store, instances)}
    assert left == {(None, digest(series[0].SeriesInstanceUID)) for series in (THICK, THIN, LOCALIZER)}
    for detail in ("Quimby", "ID-73519", THIN[0].SeriesInstanceUID, THIN[0].SOPInstanceUID):
        assert detail.encode() not in bytes_under(settings.data_dir)

    for part in (THICK, THIN[:10]):
        receiver.receive(part)
        assert receiver.after(101) == [("skipped", 10)]
    receiver.receive(THIN[10:])
    assert receiver.after(101) == [("queued", 19)]
    assert commit(store, claim_job(store), "thin", pixels="thin")[0] == "skipped"
    assert [row["replaced_by"] for row in rows(store, deliveries)] == [None]


def test_retention_leaves_a_study_that_is_collecting_images_again(receiver, store):
    receiver.receive(THICK[:8])
    receiver.after(101)
    receiver.analyse("part")
    let_time_pass(store, 8 * DAY_S)
    receiver.receive(THICK[8:])
    assert purge(store, WEEK) == 0
    receiver.after(101)
    assert purge(store, WEEK) == 0
    assert [image.exists() for image in claim_job(store).images] == [True] * 10


@pytest.mark.parametrize("files_are_gone", [False, True])
def test_a_slice_resent_after_a_trial_sends_nothing_and_the_whole_series_does(
    receiver, store, files_are_gone
):
    def send(datasets):
        receiver.receive(datasets)
        receiver.after(TIMEOUTS.longest_s)
        while attempt := claim_job(store):
            commit(store, attempt)
        return len(rows(store, deliveries))

    receiver.silent = True
    assert send(THICK) == 0
    receiver.silent = False
    if files_are_gone:
        let_time_pass(store, 8 * DAY_S)
        assert purge(store, WEEK) == 1
    assert send(THICK[3:4]) == send(THICK[5:6]) == 0
    assert send(THICK) == 1


def test_a_study_says_whether_it_is_arriving_or_waits_for_missing_slices(receiver, store):
    receiver.receive(THICK[:4] + THICK[6:])
    assert "still arriving. 8 images" in arriving_progress(*arriving(store, Filters()))
    assert receiver.after(TIMEOUTS.quiet_s) == []
    assert "slices are missing. 8 images" in arriving_progress(*arriving(store, Filters()))
