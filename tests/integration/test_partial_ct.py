"""A CT that comes in parts, through the whole node and on both databases."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
from pydicom import uid
from sqlalchemy import select

from kubnode.store.retention import Retention, make_room, purge
from kubnode.store.spool import Spool
from kubnode.store.tables import Now, deliveries, jobs, open_associations, studies
from tests.support.films import changed
from tests.support.jobs import let_time_pass, rows
from tests.support.node import LONG_BODY_HU, Archive, Node
from tests.support.programs import wait_until
from tests.support.series import ct_series

QUIET_S = 80  # so that no machine is too slow. The tests move the clock


@pytest.fixture
def site(settings, tmp_path):
    keys = {"quiet_s": QUIET_S} | ({"database": settings.database} if settings.database else {})
    with Archive() as pacs, Node(tmp_path, node=keys, pacs=pacs.peer).scripted() as node:
        yield SimpleNamespace(node=node, pacs=pacs)


def long_series(**attributes):
    """Its first ten slices hold no stone."""
    return ct_series(range(30, -60, -3), tissue_hu=LONG_BODY_HU, **attributes)


def renamed(datasets, **attributes):
    return [changed(deepcopy(one), **attributes or {"PatientName": "Right^Name"}) for one in datasets]


def send(node, datasets, status=0):
    with node.association(uid.CTImageStorage) as store:
        assert store(*datasets) == {status}
    wait_until(lambda: not rows(node.store, open_associations), "the association to be noted as ended")


def after(node, seconds):
    """The state of each job, once the node has done what falls due by then."""

    def is_idle():
        now = node_time(node)
        return not rows(node.store, studies, studies.c.due_at <= now) and all(
            job.settled or rows(node.store, jobs, jobs.c.id == job.id, jobs.c.due_at > now)
            for job in node.jobs()
        )

    let_time_pass(node.store, seconds, studies, jobs)
    wait_until(is_idle, "the node to be idle")
    return [job.state for job in node.jobs()]


def node_time(node):
    with node.store.reading() as connection:
        return connection.scalar(select(Now()))


def standing(node):
    """The outcome of each result that was sent and not replaced."""
    return [
        job.outcome
        for job in node.jobs()
        if any(each.state == "sent" and not each.replaced_by for each in job.deliveries)
    ]


def test_part_of_a_series_waits_and_the_whole_does_not(site):
    node, datasets = site.node, long_series()
    send(node, datasets[:10])
    assert after(node, QUIET_S + 1) == after(node, 300) == ["queued"]
    assert "Waiting for more slices" in node.jobs()[0].reason and not site.pacs.stored
    send(node, datasets[10:])
    assert after(node, QUIET_S + 1) == ["skipped", "done"]
    assert [bool(job.deliveries) for job in node.jobs()] == [False, True]
    assert standing(node) == ["stones"]


def test_a_partial_series_holds_up_no_other_and_gets_its_result_in_the_end(site):
    node = site.node
    send(node, long_series(AcquisitionNumber=1)[:10] + long_series(AcquisitionNumber=2, SeriesNumber=3)[:12])
    after(node, QUIET_S + 1)
    assert not standing(node)
    send(node, long_series(AcquisitionNumber=3, SeriesNumber=4))
    after(node, QUIET_S + 1)
    assert standing(node) == ["stones"]
    after(node, 600)
    assert standing(node) == ["no_stone_detected", "no_stone_detected", "stones"]
    assert [job.id for job in node.jobs()] == [1, 2, 3]


def test_a_series_that_is_sent_again_under_the_corrected_name_gets_the_only_result(site):
    node, datasets = site.node, long_series()
    send(node, datasets[:10])
    after(node, QUIET_S + 1)
    send(node, renamed(datasets))
    assert after(node, QUIET_S + 1) == after(node, 600) == ["skipped", "done"]
    assert {str(each.PatientName) for each in site.pacs.stored} == {"Right^Name"}


@pytest.mark.parametrize("pause_s", [QUIET_S + 1, 700], ids=["waiting", "sent"])
@pytest.mark.parametrize("correction", [{"PatientID": "RIGHT"}, {"StudyInstanceUID": "1.2.99"}])
def test_a_correction_with_more_slices_leaves_no_result_under_the_old_filing(site, pause_s, correction):
    node, datasets = site.node, long_series()
    send(node, datasets[:10])
    after(node, pause_s)
    send(node, renamed(datasets, **correction))
    after(node, QUIET_S + 1)
    after(node, 700)
    assert standing(node) == ["stones"]


def test_other_voxels_under_the_same_uids_and_another_patient_are_listed_as_possibly_misfiled(site):
    node, datasets = site.node, long_series()
    others = renamed(datasets, PatientID="OTHER", RescaleIntercept=datasets[0].RescaleIntercept + 1)
    send(node, datasets[:10])
    after(node, QUIET_S + 1)
    send(node, others)
    after(node, QUIET_S + 1)
    after(node, 700)
    assert len(standing(node)) == 2
    assert {row["refiled_by"] for row in rows(node.store, deliveries, deliveries.c.job_id == 1)} == {2}


@pytest.mark.parametrize(
    ("pause_s", "correction"), [(0, {"PatientName": "Right^Name"}), (700, {"PatientID": "ANOTHER"})]
)
def test_no_negative_stands_for_a_series_whose_patient_changes_on_the_way(site, pause_s, correction):
    node, datasets = site.node, long_series()
    send(node, datasets[:10])
    after(node, pause_s)
    assert standing(node) == (["no_stone_detected"] if pause_s else [])
    send(node, renamed(datasets[10:], **correction))
    after(node, 700)
    assert standing(node) == ["skipped", "stones"]
    assert [job.summary["slices"] for job in node.jobs()] == [10, 20]
    assert "details changed" in node.jobs()[0].reason


@pytest.mark.parametrize("pause_s", [0, QUIET_S + 1])
def test_a_study_is_not_judged_for_as_long_as_the_disk_is_too_full_for_the_rest(site, monkeypatch, pause_s):
    node, datasets = site.node, long_series()
    send(node, datasets[:10])
    after(node, pause_s)
    with monkeypatch.context() as full:
        full.setattr(Spool, "free_mib", lambda spool: 0)
        send(node, datasets[10:11], 0xA700)
        for _ in range(5):
            after(node, 400)
            renewed = studies.c.deadline_at > node_time(node) + 500
            wait_until(lambda: rows(node.store, studies, renewed), "the wait to start again")  # noqa: B023
        assert make_room(node.store, 1) == purge(node.store, Retention(0, 0)) == 0
    send(node, datasets[10:])
    after(node, QUIET_S + 1)
    assert [job.summary["slices"] for job in node.jobs() if job.deliveries] == [30]


def test_the_files_of_a_partial_result_are_the_last_to_make_room(site):
    send(site.node, long_series()[:10])
    assert after(site.node, 700) == ["done"]
    assert make_room(site.node.store, float("inf")) == 0
    assert make_room(site.node.store, float("inf"), partial_too=True) == 1


def test_two_series_that_share_their_instance_uids_each_keep_a_result(site):
    node, first, second = site.node, long_series(AcquisitionNumber=1), long_series(AcquisitionNumber=2)
    for one, other in zip(first, second, strict=True):
        other.SOPInstanceUID = one.SOPInstanceUID
    for datasets in (first, second):
        send(node, datasets)
        after(node, QUIET_S + 1)
    assert standing(node) == ["stones", "stones"]
    assert purge(node.store, Retention(0, 0)) == 2
    send(node, second)
    assert after(node, QUIET_S + 1) == ["done", "done", "skipped"]
    assert standing(node) == ["stones", "stones"]
