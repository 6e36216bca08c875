"""The SCP on real sockets, with the real intake and no worker."""

import os
import resource
import socket
import subprocess
from contextlib import ExitStack

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.pdu import P_DATA_TF
from sqlalchemy import select, text
from structlog.testing import capture_logs

from kubnode.config import ConfigError, load_config
from kubnode.jobs import spool
from kubnode.jobs.store import open_store
from kubnode.jobs.tables import jobs
from kubnode.network import incoming
from kubnode.network.receiver import MAX_ASSOCIATIONS, Receiver
from kubnode.results.origin import result_uid
from kubnode.service.intake import Intake
from tests.support.films import CR, SC, changed, save
from tests.support.node import Node, film, peer, send_bytes
from tests.support.programs import program, wait_until


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, pacs=peer("PACS", 104))
    config = load_config(node.file)
    with open_store(config.node) as node.store:
        receiver = Receiver(config, node.store.spool.new_image, Intake(config, node.store, lambda: None).keep)
        receiver.start()
        yield node
        receiver.stop(grace_s=0)


def spooled(node):
    return list(node.store.spool.images.iterdir())


def offer(node, dataset):
    return send_bytes(save(dataset, node.folder / "film.dcm"), node.port, "PACS")


def associate(node, *contexts, **options):
    entity = AE("PACS")
    for context in contexts:
        entity.add_requested_context(*context)
    return entity.associate("127.0.0.1", node.port, ae_title="KUBNODE", **options)


def test_success_means_a_file_on_the_disk_and_a_job(node, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), fsync(file)))
    source = film(SpecificCharacterSet="ISO_IR 192", PatientName="山田^太郎")
    node.send(source)
    (file,) = spooled(node)
    assert synced == [file.stat().st_ino, file.parent.stat().st_ino]
    assert pydicom.dcmread(file).PixelData == source.PixelData
    with node.store.engine.begin() as connection:
        job = connection.execute(select(jobs)).one()
    assert (job.state, job.peer, job.study_uid) == ("queued", "pacs", source.StudyInstanceUID)
    assert (job.patient_name, job.patient_id, job.accession_number) == ("山田^太郎", "TEST-0001", "A0001")


@pytest.mark.parametrize(
    ("option", "syntax"),
    [
        ("-x=", uid.ExplicitVRLittleEndian),
        ("-xi", uid.ImplicitVRLittleEndian),
        ("-xb", uid.ExplicitVRLittleEndian),
        ("-xd", uid.ExplicitVRLittleEndian),
    ],
)
def test_dcmtk_can_store(node, option, syntax):
    source = film()
    target = ["-aet", "PACS", "-aec", "KUBNODE", "127.0.0.1", str(node.port)]
    subprocess.run([program("echoscu"), *target], check=True)
    subprocess.run([program("storescu"), option, *target, save(source, node.folder / "film.dcm")], check=True)
    stored = pydicom.dcmread(*spooled(node))
    assert (stored.file_meta.TransferSyntaxUID, stored.PixelData) == (syntax, source.PixelData)


def test_a_stranger_is_rejected_and_logged(node):
    with capture_logs() as logs:
        assert not node.sender("STRANGER").echo()
        assert not node.sender("PACS", called_ae="KUBNOD").echo()
    seen = [(line["calling_ae"], line["called_ae"], line["address"]) for line in logs]
    assert seen == [("STRANGER", "KUBNODE", "127.0.0.1"), ("PACS", "KUBNOD", "127.0.0.1")]
    assert node.sender("PACS").echo()


def test_each_context_gets_the_best_syntax_that_can_be_decoded(node):
    association = associate(
        node,
        (CR, [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
        (CR, [uid.MPEG2MPML, uid.JPEGLSLossless, uid.ExplicitVRLittleEndian]),
        (SC, [uid.MPEG2MPML]),
        ("1.2.840.10008.5.1.4.1.2.2.1", [uid.ImplicitVRLittleEndian]),  # C-FIND
    )
    association.release()
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless]
    assert [context.result for context in association.rejected_contexts] == [4, 3]


def test_health_checks_and_idle_connections_take_no_slot(node):
    with ExitStack() as stack:
        for _ in range(MAX_ASSOCIATIONS + 1):
            socket.create_connection(("127.0.0.1", node.port)).close()
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port)))
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port))).send(
                b"GET / HTTP/1.0\r\n"
            )
        assert node.sender().echo()


def test_our_own_capture_and_other_classes_are_acknowledged_and_dropped(node):
    dose_report = changed(film(), SOPClassUID=uid.XRayRadiationDoseSRStorage)
    assert offer(node, dose_report).Status == 0
    assert offer(node, film(sop_class=SC, SOPInstanceUID=result_uid("key", "sc"))).Status == 0
    assert (node.jobs(), spooled(node)) == ([], [])


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_still_makes_a_job(node):
    path = save(film(SOPInstanceUID="../../escape"), node.folder / "film.dcm")
    content = path.read_bytes()
    path.write_bytes(content[:400] + b"\xff\x00" * 500)
    assert send_bytes(path, node.port, "PACS").Status == 0
    assert len(node.jobs()) == len(spooled(node)) == 1


def test_a_sender_that_dies_halfway_leaves_nothing(node):
    def die_after_the_first_piece(event):
        if isinstance(event.pdu, P_DATA_TF) and len(event.pdu) > 1000:
            wait_until(lambda: spooled(node), "the file to be opened")
            event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)

    association = associate(node, (CR,), evt_handlers=[(evt.EVT_PDU_SENT, die_after_the_first_piece)])
    assert "Status" not in association.send_c_store(changed(film(), PixelData=bytes(3 * 2**20)))
    wait_until(lambda: not spooled(node), "the part to be removed")
    assert node.jobs() == []


def test_a_disk_that_is_nearly_full_means_try_later(node, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(spool, "RESERVE_BYTES", 2**60)
        assert offer(node, film()).Status == 0xA700
    assert offer(node, film()).Status == 0
    assert len(node.jobs()) == len(spooled(node)) == 1


def test_a_write_that_fails_halfway_means_try_later(node):
    path = save(changed(film(), PixelData=bytes(40 * 2**20)), node.folder / "film.dcm")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30 * 2**20, limits[1]))
    try:
        response = send_bytes(path, node.port, "PACS")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (response.Status, node.jobs(), spooled(node)) == (0xA700, [], [])


def test_a_database_fault_means_try_later(node):
    with node.store.engine.begin() as connection:
        connection.execute(text("DROP TABLE events"))
    assert (offer(node, film()).Status, node.jobs(), spooled(node)) == (0xA700, [], [])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_an_object_past_the_limit_is_refused_however_well_it_deflates(node, monkeypatch, syntax):
    monkeypatch.setattr(incoming, "MAX_OBJECT_BYTES", 2**20)
    large = changed(film(), PixelData=bytes(9 * 2**20))
    large.file_meta.TransferSyntaxUID = syntax
    response = offer(node, large)
    assert (response.Status, response.ErrorComment) == (0xC000, "The object is larger than 1 MiB")
    assert spooled(node) == []


def test_a_pdu_past_the_limit_ends_the_connection(node):
    with socket.create_connection(("127.0.0.1", node.port), timeout=30) as connection:
        connection.sendall(b"\x01\x00\xff\xff\xff\xff")
        assert connection.recv(1) == b""
    assert node.sender().echo()


def test_a_port_in_use_is_named(node):
    with pytest.raises(ConfigError, match=rf"node\.port: cannot listen on 127\.0\.0\.1:{node.port}"):
        Receiver(load_config(node.file), None, None)
