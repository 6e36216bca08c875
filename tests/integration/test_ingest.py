"""What a Success stands for: the receiver with the real spool and database, and no worker."""

import errno
import os
from unittest.mock import Mock

import pydicom
import pytest
from sqlalchemy import select, text

from kubnode.dicom.write.origin import result_uid
from kubnode.service.roles import Role
from kubnode.store.tables import jobs
from tests.support.films import SC, save
from tests.support.node import Node, film, peer, send_bytes


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path, limits={"free_disk_mib": 1}, pacs=peer("PACS", 104)).scripted(Role.RECEIVER) as node:
        yield node


def spooled(node):
    return list(node.store.spool.root.rglob("*.dcm"))


def offer(node, dataset):
    return send_bytes(save(dataset, node.folder / "film.dcm"), node.port, "PACS")


def test_success_means_a_file_on_the_disk_and_a_job(node, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), fsync(file)))
    source = film(SpecificCharacterSet="ISO_IR 192", PatientName="山田^太郎")
    node.send(source)
    (file,) = spooled(node)
    assert synced == [file.stat().st_ino, file.parent.stat().st_ino]
    assert pydicom.dcmread(file).PixelData == source.PixelData
    with node.store.reading() as connection:
        job = connection.execute(select(jobs)).one()
    assert (job.state, job.peer, job.study_uid) == ("queued", "pacs", source.StudyInstanceUID)
    assert (job.patient_name, job.patient_id, job.accession_number) == ("山田^太郎", "TEST-0001", "A0001")


def test_a_file_that_cannot_be_synced_means_try_later(node, monkeypatch):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
    assert (offer(node, film()).Status, node.jobs(), spooled(node)) == (0xA700, [], [])


def test_our_own_capture_is_acknowledged_and_dropped(node):
    assert offer(node, film(sop_class=SC, SOPInstanceUID=result_uid("key", "sc"))).Status == 0
    assert (node.jobs(), spooled(node)) == ([], [])


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_still_makes_a_job(node):
    path = save(film(SOPInstanceUID="../../escape"), node.folder / "film.dcm")
    path.write_bytes(path.read_bytes()[:400] + b"\xff\x00" * 500)
    assert send_bytes(path, node.port, "PACS").Status == 0
    assert len(node.jobs()) == len(spooled(node)) == 1


def test_a_database_fault_means_try_later(node):
    with node.store.engine.begin() as connection:
        connection.execute(text("DROP TABLE events"))
    assert (offer(node, film()).Status, node.jobs(), spooled(node)) == (0xA700, [], [])
