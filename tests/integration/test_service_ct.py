"""CT through the whole node, however its slices come."""

import random
from types import SimpleNamespace

import pytest
from pydicom import uid

from kubnode import pipeline
from kubnode.queue.attempts import claim_job
from kubnode.queue.studies import StudyTimeouts
from kubnode.service.roles import Role
from kubnode.store.tables import jobs, open_associations, studies
from tests.support.jobs import let_time_pass, rows
from tests.support.node import Archive, Node, film
from tests.support.programs import wait_until
from tests.support.series import Thresholder, ct_series, enhanced

QUIET_S = 1000  # so that no machine is too slow. The tests move the clock


def series(**attributes):
    return ct_series(StudyInstanceUID=uid.generate_uid(), **attributes)


def send(node, *datasets):
    with node.association(datasets[0].SOPClassUID) as store:
        assert store(*datasets) == {0}


def go_quiet(node, seconds=QUIET_S + 1):
    wait_until(lambda: not rows(node.store, open_associations), "the associations to be noted as ended")
    let_time_pass(node.store, seconds, studies)
    wait_until(lambda: not rows(node.store, studies, studies.c.due_at.is_not(None)), "the study's jobs")


def results(pacs, datasets):
    return [each for each in pacs.stored if each.StudyInstanceUID == datasets[0].StudyInstanceUID]


def assert_gave_the_plain_result(pacs, datasets):
    """Result UIDs derive from the voxels and the slices, so equal UIDs are the same result."""
    plain = pipeline.process_series(datasets, Thresholder(), ("sc", "seg", "sr")).objects
    assert plain.keys() == {"sc", "sc-1", "sc-2", "seg", "sr"}
    stored = [each.SOPInstanceUID for each in results(pacs, datasets)]
    assert sorted(stored) == sorted(each.SOPInstanceUID for each in plain.values())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A worker and a sender that stay up, and a receiver that each test starts."""
    with Archive() as pacs:
        folder = tmp_path_factory.mktemp("node")
        node = Node(folder, node={"quiet_s": QUIET_S}, pacs=pacs.peer)
        with node.scripted(Role.WORKER, Role.SENDER):
            receiver = Node(folder, port=node.port, node={"quiet_s": QUIET_S}, pacs=pacs.peer)
            yield SimpleNamespace(node=node, pacs=pacs, receiving=lambda: receiver.scripted(Role.RECEIVER))


def test_shuffled_slices_on_an_association_each_with_a_restart_give_the_plain_result(site):
    datasets = series()
    shuffled = random.Random(0).sample(datasets, len(datasets))
    with site.receiving() as receiver:
        for dataset in shuffled[:10]:
            send(receiver, dataset)
    let_time_pass(site.node.store, 100 * QUIET_S, studies)  # with no receiver up, this is no quiet
    with site.receiving() as receiver:
        for dataset in shuffled[10:]:
            send(receiver, dataset)
        go_quiet(receiver)
    site.node.settled(1)
    assert_gave_the_plain_result(site.pacs, datasets)


def test_a_long_pause_in_an_open_association_gives_the_plain_result(site, monkeypatch):
    monkeypatch.setattr("kubnode.service.ingest.StudyTimeouts", lambda quiet_s: StudyTimeouts(quiet_s, 10**6))
    datasets, marker = series(), series()
    with site.receiving() as receiver:
        with receiver.association(uid.CTImageStorage) as store:
            store(*datasets[:10])
            # That a later study gets its job shows that the first was looked at, and passed over.
            send(receiver, enhanced(marker))
            wait_until(
                lambda: len(rows(receiver.store, open_associations)) == 1, "the later association to end"
            )
            let_time_pass(receiver.store, 10 * QUIET_S, studies)
            wait_until(lambda: results(site.pacs, marker), "the later study's results")
            store(*datasets[10:])
        go_quiet(receiver)
    site.node.settled(1)
    assert_gave_the_plain_result(site.pacs, datasets)


def test_late_slices_give_a_new_result_that_names_the_old_and_a_resend_gives_none(site):
    datasets = series()
    with site.receiving() as receiver:
        for part in (datasets[:12], datasets[12:], datasets[3:5]):
            send(receiver, *part)
            go_quiet(receiver)
            *_, job = site.node.settled(1)
    old, new = [each for each in results(site.pacs, datasets) if each.Modality == "SR"]
    assert old.SOPInstanceUID in str(new)
    assert job.reason == f"A resend: job {job.id - 1} made the same result."


def test_a_series_that_keeps_its_gaps_says_not_analysed(site):
    datasets = series(BodyPartExamined="ABDOMEN")
    with site.receiving() as receiver:
        send(receiver, *datasets[:9], *datasets[12:])
        go_quiet(receiver)
    job = site.node.settled(1)[-1]
    assert job.state == "skipped" and "gap" in job.reason
    (capture,) = results(site.pacs, datasets)
    assert "not analysed" in capture.SeriesDescription.lower()


def test_a_film_that_comes_behind_a_queue_of_cts_is_taken_first(tmp_path):
    with Node(tmp_path, node={"quiet_s": QUIET_S}).scripted(Role.RECEIVER) as node:
        for _ in range(2):
            send(node, enhanced(series()))
        go_quiet(node)
        node.send(film())
        assert [claim_job(node.store).job_id for _ in rows(node.store, jobs)] == [3, 1, 2]
