"""CT slices that are answered before they have rows: none is lost, and each keeps its arrival's settings."""

import errno
import os
import resource
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from pydicom.uid import CTImageStorage
from sqlalchemy import text, update
from structlog.testing import capture_logs

from kubnode.admin import peers
from kubnode.config import load_config
from kubnode.dicom.write.origin import result_uid
from kubnode.queue.studies import StudyTimeouts, next_quiet_study
from kubnode.service import ingest
from kubnode.service.indexer import Indexer
from kubnode.service.roles import Role
from kubnode.store.batches import SliceBatch, abandoned_batches
from kubnode.store.database import open_store
from kubnode.store.retention import ORPHAN_AGE_S, sweep
from kubnode.store.tables import instances, open_associations, studies
from tests.support.jobs import rows
from tests.support.node import Node, peer
from tests.support.programs import wait_until
from tests.support.series import ct_series

# `kubnode serve`, with batches that outlast a slow test.
SERVE = (
    "import runpy, kubnode.service.ingest as i; i.BATCH_S = 600; runpy.run_module('kubnode', {}, '__main__')"
)


def site(folder, database=None):
    node = {"quiet_s": 600} | ({"database": database} if database else {})
    pacs = peer("PACS", 104, results=["sc"], skip={"description": ["*hip*"]})
    return Node(folder, node=node, pacs=pacs)


@pytest.fixture
def paused(monkeypatch):
    """The indexer's own thread does nothing until `undo`."""
    is_paused, step = [True], Indexer.step
    monkeypatch.setattr(Indexer, "step", lambda self: 0.05 if is_paused else step(self))
    monkeypatch.setattr(ingest, "BATCH_S", 600)
    return Mock(undo=is_paused.clear)


@pytest.fixture
def node(tmp_path, paused):
    with site(tmp_path).scripted(Role.RECEIVER) as node:
        yield node


def uids(datasets):
    return [each.SOPInstanceUID for each in datasets]


def indexed(store):
    return [row.sop_instance_uid for row in rows(store, instances)]


def finished(store):
    wait_until(lambda: not any(store.spool.batches.iterdir()), "the batches")
    wait_until(lambda: not rows(store, open_associations), "the association's end")
    return indexed(store)


@contextmanager
def no_new_rows(store):
    with store.engine.begin() as connection:  # on SQLite, this takes the only lock
        if connection.dialect.name == "postgresql":
            connection.execute(text("LOCK TABLE instances IN EXCLUSIVE MODE"))
        yield


def test_success_means_that_the_record_and_the_whole_file_and_their_names_are_on_the_disk(node, monkeypatch):
    slices, synced, fsync = ct_series(range(2)), [], os.fsync
    with node.association(CTImageStorage) as send:
        send(slices[0])
        monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), fsync(file)))
        assert send(slices[1]) == {0}
        spool = node.store.spool
        (record,), (file,) = spool.batches.iterdir(), spool.images.glob("*-*")
        assert synced == [path.stat().st_ino for path in (record, spool.batches, file, spool.images)]
        assert indexed(node.store) == uids(slices[:1])
        assert b"TEST-0001" not in record.read_bytes() and b"1.2.3" not in record.read_bytes()


def test_a_slice_that_cannot_be_synced_means_try_later(node, monkeypatch):
    slices = ct_series(range(3))
    with node.association(CTImageStorage) as send:
        send(*slices[:2])
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
        assert send(slices[2]) == {0xA700}
    assert finished(node.store) == uids(slices[:2])
    assert len(list(node.store.spool.root.rglob("*.dcm"))) == 2


def test_a_study_stays_open_until_its_released_slices_have_rows(node, paused):
    slices = ct_series(range(250), shape=(4, 4))
    with node.association(CTImageStorage) as send:
        assert send(*slices) == {0}
    assert (len(indexed(node.store)), len(rows(node.store, open_associations))) == (1, 1)
    paused.undo()
    assert finished(node.store) == uids(slices)
    assert [study.interrupted for study in rows(node.store, studies)] == [False]


def test_a_later_association_gets_later_rows(node, paused):
    slices = ct_series(range(3))
    for sent in (slices, slices[2:]):
        with node.association(CTImageStorage) as send:
            send(*sent)
    assert indexed(node.store) == uids(slices + slices[2:])


def test_rows_follow_the_order_of_arrival_across_open_associations(node):
    slices = ct_series(range(6))
    with node.association(CTImageStorage) as one, node.association(CTImageStorage) as other:
        for send, each in zip((one, one, other, other, one, other), slices, strict=True):
            assert send(each) == {0}
        node.send(slices[5])
        assert indexed(node.store) == uids([*slices, slices[5]])


def test_beside_another_receiver_the_release_waits_for_the_rows(node):
    other = Node(node.folder / "other", node={"data_dir": str(node.data_dir)}, pacs=peer("PACS", 104))
    slices = ct_series(range(3))
    with other.scripted(Role.RECEIVER):
        with node.association(CTImageStorage) as send:
            send(*slices)
        other.send(slices[2])
    assert indexed(node.store) == uids(slices + slices[2:])


def test_the_study_of_a_dead_receiver_is_not_quiet_while_its_batch_is_left(node):
    timeouts = StudyTimeouts(600)
    with node.association(CTImageStorage) as send:
        send(*ct_series(range(2)))
        (record,) = node.store.spool.batches.iterdir()
        with node.store.engine.begin() as connection:
            connection.execute(update(open_associations).values(process="dead"))
            connection.execute(update(studies).values(due_at=0))
        assert next_quiet_study(node.store, timeouts) is None
        assert node.jobs() == []
        record.unlink()
        wait_until(node.jobs, "the job")


def test_another_series_gets_its_row_before_success_even_if_its_uid_starts_alike(node):
    slices = ct_series([0], SeriesInstanceUID="1.2.3.4") + ct_series([1], SeriesInstanceUID="1.2.3.45")
    with node.association(CTImageStorage) as send:
        send(*slices)
        assert indexed(node.store) == uids(slices)


def test_a_full_disk_refuses_the_next_slice_and_loses_none_that_was_answered(node):
    slices, limits = ct_series(range(4), shape=(256, 256)), resource.getrlimit(resource.RLIMIT_FSIZE)
    with node.association(CTImageStorage) as send:
        send(*slices[:3])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            statuses = send(slices[3])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert statuses == {0xA700}
        assert send(slices[3]) == {0}
    assert finished(node.store) == uids(slices)
    assert len(list(node.store.spool.root.rglob("*.dcm"))) == 4


def test_slices_wait_while_the_process_can_open_no_file(node, paused):
    slices, limits = ct_series(range(4)), resource.getrlimit(resource.RLIMIT_NOFILE)
    with node.association(CTImageStorage) as send:
        send(*slices)
        with capture_logs() as logs:
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            try:
                paused.undo()
                wait_until(lambda: any(line.get("task") == "indexing" for line in logs), "the fault")
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert finished(node.store) == uids(slices)
    assert node.jobs() == []


def test_an_answered_slice_that_joins_no_study_outlasts_a_fault_of_the_disk(node, paused, monkeypatch):
    slices = ct_series(range(2))
    del slices[1].StudyInstanceUID
    with node.association(CTImageStorage) as send:
        send(*slices)
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
        paused.undo()
    assert finished(node.store) == uids(slices)
    assert len(node.jobs()) == 1


def test_a_batch_gives_its_study_no_peer_that_was_removed_meanwhile(tmp_path, paused):
    others = {"vna": peer("VNA", 105), "pacs": peer("PACS", 104)}
    site = Node(tmp_path, node={"quiet_s": 600}, ct=peer("CT", 106, results_to=list(others)), **others)
    with site.scripted(Role.RECEIVER) as node:
        with node.association(CTImageStorage) as send:
            send(*ct_series(range(3)))
        node.edit('"vna", ', "")
        peers.remove(node.store, load_config(node.file), "vna", "admin")
        paused.undo()
        assert len(finished(node.store)) == 3
        assert [list(study.request["routes"]) for study in rows(node.store, studies)] == [["pacs"]]


def test_a_file_that_is_no_record_is_not_taken_for_a_batch(store):
    (store.spool.batches / ".nfs0001").write_text("a record that was deleted while it was open")
    assert list(abandoned_batches(store.spool)) == []


def test_stopping_indexes_the_rest(tmp_path, paused):
    slices = ct_series(range(3))
    with site(tmp_path).scripted(Role.RECEIVER) as node, node.association(CTImageStorage) as send:
        send(*slices)
    with open_store(load_config(node.file).node) as store:
        assert (indexed(store), list(store.spool.batches.iterdir())) == (uids(slices), [])


def test_each_slice_of_a_batch_is_treated_by_its_own_header(node, paused, monkeypatch):
    slices = ct_series(range(7))
    slices[1].PatientID = "ANOTHER"
    slices[2].SeriesDescription = "Left hip"
    slices[3].SOPInstanceUID = result_uid("key", "sc")
    del slices[4].StudyInstanceUID
    describe = ingest.describe_ct
    monkeypatch.setattr(
        ingest, "describe_ct", lambda one: 1 / 0 if one.InstanceNumber == 6 else describe(one)
    )
    with node.association(CTImageStorage) as send:
        assert send(*slices) == {0}
    paused.undo()
    finished(node.store)
    study_of = {row.sop_instance_uid: row.study_id for row in rows(node.store, instances)}
    assert [study_of.get(uid, "none") for uid in uids(slices)] == [1, 2, 3, "none", None, None, 1]
    made = [(study.patient_id, bool(study.request["skip"])) for study in rows(node.store, studies)]
    assert made == [("TEST-0001", False), ("ANOTHER", False), ("TEST-0001", True)]
    assert (len(node.jobs()), len(list(node.store.spool.images.iterdir()))) == (2, 6)


def test_an_edit_of_the_settings_applies_from_the_next_slice(node):
    slices = ct_series(range(3))
    slices[1].PatientID = "BEFORE"
    slices[2].PatientID = "AFTER"
    with node.association(CTImageStorage) as send:
        send(*slices[:2])
        node.edit("[node]", "[node]\nsilent = true")
        send(slices[2])
        silent = {study.patient_id: study.request["silent"] for study in rows(node.store, studies)}
    assert silent == {"TEST-0001": False, "BEFORE": False, "AFTER": True}


def test_a_database_fault_loses_no_answered_slice_and_soon_means_try_later(node, paused, monkeypatch):
    slices = ct_series(range(3))
    with node.association(CTImageStorage) as send:
        send(*slices[:2])
        with node.store.engine.begin() as connection:
            connection.execute(text("ALTER TABLE instances RENAME TO away"))
        monkeypatch.setattr(ingest, "monotonic", lambda: float("inf"))
        assert send(slices[2]) == {0xA700}
    with node.store.engine.begin() as connection:
        connection.execute(text("ALTER TABLE away RENAME TO instances"))
    paused.undo()
    assert finished(node.store) == uids(slices[:2])
    assert [study.interrupted for study in rows(node.store, studies)] == [True]


def test_after_kill_9_each_slice_gets_one_row_and_the_settings_of_its_arrival(settings, tmp_path):
    node, slices = site(tmp_path, settings.database), ct_series(range(8))
    node.command[:3] = [sys.executable, "-c", SERVE]
    with node.process("receiver"), node.association(CTImageStorage) as send:
        send(*slices[:3])
        wait_until(lambda: len(indexed(node.store)) == 3, "the first rows")
        with no_new_rows(node.store):
            assert send(*slices[3:]) == {0}
            node.popen.kill()
            node.popen.wait()
        assert indexed(node.store) == uids(slices[:3])
    node.edit("[node]", "[node]\nsilent = true\nmax_study_age_days = 1")
    node.edit('["sc"]', '["sr"]')
    with node.process("receiver"):
        assert finished(node.store) == uids(slices)
        (study,) = rows(node.store, studies)
        request = {key: study.request[key] for key in ("routes", "silent", "skip")}
        assert (request, study.interrupted) == (
            {"routes": {"pacs": ["sc"]}, "silent": False, "skip": None},
            True,
        )
        assert all((node.store.spool.images / row.file).exists() for row in rows(node.store, instances))


def test_a_running_receiver_takes_over_the_slices_of_one_that_was_killed(settings, tmp_path):
    doomed, slices = site(tmp_path, settings.database), ct_series(range(6))
    doomed.command[:3] = [sys.executable, "-c", SERVE]
    shared = {"data_dir": str(doomed.data_dir), "quiet_s": 600}
    shared |= {"database": settings.database} if settings.database else {}
    other = Node(tmp_path / "other", node=shared, pacs=peer("PACS", 104))
    with doomed.process("receiver"), other.scripted(Role.RECEIVER):
        with doomed.association(CTImageStorage) as send:
            send(slices[0])
            with no_new_rows(other.store):
                assert send(*slices[1:]) == {0}
                doomed.popen.kill()
                doomed.popen.wait()
        other.send(slices[5])  # as a sender does that did not get its last answer
        assert finished(other.store) == uids([*slices, slices[5]])


def test_only_a_batch_without_an_owner_is_taken_and_the_sweep_spares_its_files(store):
    batch, file = SliceBatch.open(store.spool, "a", b"record"), store.spool.new_image()
    file.touch()
    kept = batch.add(file)
    os.utime(kept, (0, kept.stat().st_mtime - 2 * ORPHAN_AGE_S))
    assert list(abandoned_batches(store.spool)) == []
    batch.close()
    assert sweep(store) == 0
    for taken in abandoned_batches(store.spool):
        assert (taken.record, taken.files(), list(abandoned_batches(store.spool))) == (b"record", [kept], [])
        taken.finish()
    assert sweep(store) == 1
