"""Receiving STOW-RS on a real socket."""

import errno
import socket
from contextlib import contextmanager

import pydicom
import pytest
from pydicom import uid

from kubnode.config import ConfigError, Peer
from kubnode.console.server import self_signed
from kubnode.dicom.net.ingest import AssociationEnd
from kubnode.dicom.net.scu import StoreOutcome
from kubnode.dicom.net.web.parts import split_parts
from kubnode.dicom.net.web.receiver import StowReceiver
from kubnode.dicom.net.web.sender import StowSender
from tests.support.films import save
from tests.support.ingest import RecordingIngest
from tests.support.node import film
from tests.support.programs import wait_until
from tests.support.web import CONTENT_TYPE, TOKEN, encoded, multipart, stow


@contextmanager
def receiving(folder, *, listener=None, **tables):
    ingest = RecordingIngest(folder)
    peers = {
        "room": {"sender_token": TOKEN, "results_to": []},
        "other": {"sender_token": f"other-{TOKEN}", "results_to": []},
        "far": {"sender_token": f"far-{TOKEN}", "results_to": [], "allow_from": ["192.0.2.0/24"]},
    }
    ingest.configure(dicomweb={"port": ingest.port, **(listener or {})}, peers=peers, **tables)
    ingest.receiver = StowReceiver(lambda: ingest.config, ingest)
    ingest.receiver.start()
    try:
        yield ingest
    finally:
        ingest.receiver.stop(grace_s=0)


@contextmanager
def half_sent(ingest):
    body = multipart(encoded(film()) + bytes(2**18))
    head = (
        f"POST /dicom-web/studies HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: {CONTENT_TYPE}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", ingest.port)) as connection:
        connection.sendall(head.encode() + body[:-1000])
        wait_until(ingest.files, "a file that is being written")
        yield


def reasons(answer):
    return [item.FailureReason for item in answer.FailedSOPSequence]


def test_images_are_stored_and_other_objects_are_dropped(tmp_path):
    plain, deflated, report = film(), film(), film(SOPClassUID=uid.BasicTextSRStorage)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    body = multipart(*map(encoded, (plain, report, deflated)))
    with receiving(tmp_path) as ingest:
        status, answer = stow(ingest.port, (body[start : start + 999] for start in range(0, len(body), 999)))
    assert status == 200 and len(answer.ReferencedSOPSequence) == 3
    assert [pydicom.dcmread(each.file) for each in ingest.instances] == [plain, deflated]
    assert ingest.dropped_classes == [uid.BasicTextSRStorage]
    assert [(each.caller.peer, end) for each, end in ingest.ends] == [("room", AssociationEnd.RELEASED)]


def test_parts_are_the_same_however_the_body_is_cut():
    files = [b"\r\n--frontie\r\n", b"--\r\n\r\n--", b"x\r"]
    body = multipart(*files)
    for size in range(1, len(body)):
        chunks = [body[start : start + size] for start in range(0, len(body), size)]
        assert [b"".join(pieces) for pieces in split_parts(chunks, "frontier")] == files


@pytest.mark.parametrize("token", [None, TOKEN[:-1], "é" * 20, f"far-{TOKEN}"])
def test_a_caller_without_a_token_for_its_address_stores_nothing(tmp_path, token, capfd):
    with receiving(tmp_path) as ingest:
        assert stow(ingest.port, multipart(b"x"), token=token)[0] == 401
    assert not ingest.associations and TOKEN[:-1] not in "".join(capfd.readouterr())
    (listed,) = ingest.rejections
    assert listed.address == "127.0.0.1" and "STOW-RS" in listed.reason and TOKEN[:-1] not in listed.reason


def test_a_bad_object_is_refused_alone(tmp_path):
    good, video = film(), encoded(film()).replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2.99")
    body = multipart(encoded(film()) + bytes(2**20), b"text", video, encoded(good))
    with receiving(tmp_path, limits={"radiograph_mib": 1}) as ingest:
        status, answer = stow(ingest.port, body)
        assert (status, reasons(answer)) == (202, [0xC000, 0xC000, 0xC122])
        assert answer.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == good.SOPInstanceUID
        assert stow(ingest.port, multipart(encoded(good)), path="studies/1.2.3")[0] == 409
        assert stow(ingest.port, multipart(encoded(good)), path=f"studies/{good.StudyInstanceUID}")[0] == 200
        assert stow(ingest.port, multipart(encoded(good))[:-20])[0] == 400
        assert stow(ingest.port, b"not multipart")[0] == 400
        assert stow(ingest.port, b"{}", content_type="application/json")[0] == 415
    assert len(ingest.files()) == len(ingest.instances) == 2


def test_an_image_that_could_not_be_kept_is_never_answered_with_a_success(tmp_path):
    def store(instance):
        if ingest.instances:
            raise OSError(errno.ENOSPC, "The disk is full")
        ingest.instances.append(instance)

    with receiving(tmp_path) as ingest:
        ingest.store = store
        status, answer = stow(ingest.port, multipart(encoded(film()), encoded(film())))
    assert (status, reasons(answer), len(ingest.files())) == (503, [0xA700], 1)
    assert ingest.ends[0][1] is AssociationEnd.REFUSED


@pytest.mark.parametrize("stops", ["the sender", "the node"])
def test_a_request_that_is_cut_short_leaves_no_file(tmp_path, stops):
    with receiving(tmp_path) as ingest:
        with half_sent(ingest):
            if stops == "the node":
                ingest.receiver.stop(grace_s=0)
                wait_until(lambda: ingest.ends, "the request's end", 30)
        assert wait_until(lambda: ingest.ends, "the request's end")[0][1] is AssociationEnd.ABORTED
    assert not ingest.files() and not ingest.instances


def test_a_peer_at_its_limit_holds_up_no_other(tmp_path):
    with receiving(tmp_path, limits={"associations": 1}) as ingest, half_sent(ingest):
        assert stow(ingest.port, multipart())[0] == 503
        assert stow(ingest.port, multipart(encoded(film())), token=f"other-{TOKEN}")[0] == 200


def test_it_is_reached_over_tls(tmp_path):
    (pem := tmp_path / "node.pem").write_text(self_signed("127.0.0.1"))
    with receiving(tmp_path, listener={"certificate": pem, "key": pem}) as ingest:
        sender = StowSender(Peer(url=f"https://127.0.0.1:{ingest.port}/dicom-web", token=TOKEN, ca=pem))
        assert sender.probe() is None
        assert sender.store([save(film(), tmp_path / "film")])[0].outcome is StoreOutcome.STORED
    pem.unlink()
    with pytest.raises(ConfigError, match=r"dicomweb\.certificate"):
        StowReceiver(lambda: ingest.config, ingest)
