"""The SCP on real sockets."""

import errno
import resource
import stat
import subprocess
import zlib
from contextlib import ExitStack

import pydicom
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid
from structlog.testing import capture_logs

from kubnode.config import ConfigError
from kubnode.dicom.net.ingest import AssociationEnd, BadObject
from kubnode.dicom.net.scp import slots
from kubnode.dicom.net.scp.acceptor import Acceptor
from kubnode.dicom.net.scu import StorageScu
from kubnode.dicom.net.sockets import VERIFICATION
from kubnode.dicom.syntaxes import CT_CLASSES
from tests.support import wire
from tests.support.films import CR, SC, changed, save
from tests.support.ingest import PACS, receiving
from tests.support.node import film, send_bytes
from tests.support.programs import program, wait_until
from tests.support.wire import Wire, data_pdu, value

MIB = 2**20


@pytest.fixture
def scp(tmp_path):
    with receiving(tmp_path) as scp:
        yield scp


def offer(scp, dataset):
    return send_bytes(save(dataset, scp.folder.parent / "film.dcm"), scp.port, "PACS")


def echo(scp, calling_ae="PACS", called_ae="KUBNODE"):
    return StorageScu(calling_ae=calling_ae, called_ae=called_ae, host="127.0.0.1", port=scp.port).echo()


def ends(scp, count=1):
    wait_until(lambda: len(scp.ends) >= count, "the association's end")
    return [end for _, end in scp.ends]


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("options", "syntax"),
    [
        (["-x="], uid.ExplicitVRLittleEndian),
        (["-xi"], uid.ImplicitVRLittleEndian),
        (["-xb"], uid.ExplicitVRLittleEndian),
        (["-xd"], uid.ExplicitVRLittleEndian),
        (["--max-send-pdu", "4096"], uid.ExplicitVRLittleEndian),
    ],
)
def test_dcmtk_can_store(scp, tmp_path, options, syntax):
    source = film()
    subprocess.run([program("echoscu"), *scp.target()], check=True)
    subprocess.run([program("storescu"), *options, *scp.target(), save(source, tmp_path / "a")], check=True)
    (instance,) = scp.instances
    stored = pydicom.dcmread(instance.file)
    assert (stored.file_meta.TransferSyntaxUID, stored.PixelData) == (syntax, source.PixelData)
    assert (instance.caller.peer, instance.sop_instance_uid) == ("pacs", source.SOPInstanceUID)
    assert stat.S_IMODE(instance.file.stat().st_mode) == 0o600


def test_ingest_learns_which_association_carried_each_image_and_how_it_ended(scp):
    first, second = (scp.associate(*((each,) for each in CT_CLASSES)) for _ in range(2))
    for association, sop_class in zip((first, second, first), CT_CLASSES, strict=True):
        dataset = changed(film(), SOPClassUID=sop_class)
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        assert association.send_c_store(dataset).Status == 0
    one, two = scp.associations
    assert [instance.association for instance in scp.instances] == [one, two, one] != [one] * 3
    first.release()
    assert scp.ends == [(one, AssociationEnd.RELEASED)]
    second.abort()
    assert ends(scp, 2) == [AssociationEnd.RELEASED, AssociationEnd.ABORTED]


def test_an_unknown_caller_is_rejected_logged_and_reported(scp):
    with capture_logs() as logs:
        assert not echo(scp, "STRANGER")
        assert not echo(scp, called_ae="KUBNOD")
    seen = [(each.calling_ae, each.called_ae, each.address) for each in scp.rejections]
    assert seen == [("STRANGER", "KUBNODE", "127.0.0.1"), ("PACS", "KUBNOD", "127.0.0.1")]
    assert [line["reason"] for line in logs] == [each.reason for each in scp.rejections]
    assert echo(scp) and scp.associations == []


def test_a_title_that_is_no_text_is_reported_as_text(scp):
    with Wire(scp.port) as caller:
        caller.send(wire.association_request().replace(b"PACS    ", b"A\nB\x1b\x00\xe9\\ "))
        assert caller.read()[0] == wire.REJECT
    assert scp.rejections[0].calling_ae == "A?B???\\"


def test_an_edit_of_the_peers_is_in_force_at_once_even_on_an_open_association(scp):
    association = scp.associate((CR,))
    scp.configure(peers={"pacs": PACS, "room": PACS | {"ae_title": "CR1"}})
    assert echo(scp, "CR1")
    assert association.send_c_store(film()).Status == 0
    scp.configure(peers={"room": PACS | {"ae_title": "CR1"}})
    assert "Status" not in association.send_c_store(film())
    assert (len(scp.files()), ends(scp), echo(scp)) == (1, [AssociationEnd.ABORTED], False)


def test_each_context_gets_the_best_syntax_that_can_be_decoded(scp):
    association = scp.associate(
        (CR, [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
        (CR, [uid.MPEG2MPML, uid.JPEGLSLossless, uid.ExplicitVRLittleEndian]),
        (SC, [uid.MPEG2MPML]),
        ("1.2.840.10008.5.1.4.1.2.2.1", [uid.ImplicitVRLittleEndian]),  # C-FIND
        ("1.2.840.10008.1.20.1", [uid.ImplicitVRLittleEndian]),  # storage commitment
    )
    association.release()
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless]
    assert [context.result for context in association.rejected_contexts] == [4, 3, 3]


@pytest.mark.parametrize(
    "sop_class",
    [
        uid.XRayRadiationDoseSRStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        "1.2.840.10008.5.1.4.1.1.6",  # a retired class
        "1.3.12.2.1107.5.9.1",  # a vendor's own
    ],
)
def test_other_storage_classes_are_acknowledged_and_dropped(scp, sop_class):
    assert offer(scp, changed(film(), SOPClassUID=sop_class)).Status == 0
    assert (scp.instances, scp.files(), scp.dropped_classes) == ([], [], [sop_class])


def test_health_checks_and_idle_connections_take_no_slot(scp):
    scp.configure(limits={"associations": 1})
    with ExitStack() as stack:
        for _ in range(4):
            Wire(scp.port).socket.close()
            stack.enter_context(Wire(scp.port))
            stack.enter_context(Wire(scp.port)).send(b"GET / HTTP/1.0\r\n")
            stack.enter_context(Wire(scp.port)).send(wire.association_request()[:20])
            stack.enter_context(Wire(scp.port)).associate(VERIFICATION)
        assert offer(scp, film()).Status == 0
    assert scp.rejections == []


def test_the_oldest_idle_connection_is_dropped(scp, monkeypatch):
    monkeypatch.setattr(slots, "MAX_WAITING", 2)
    with Wire(scp.port).associate() as storing, Wire(scp.port).associate(VERIFICATION) as oldest:
        with Wire(scp.port).associate(VERIFICATION):
            assert echo(scp)
        assert oldest.read()[0] in (None, wire.ABORT)
        storing.send(wire.RELEASE)
        assert storing.read()[0] == wire.RELEASED


def test_past_the_last_slot_a_caller_is_told_to_try_later_and_an_echo_is_still_answered(scp):
    scp.configure(limits={"associations": 1})
    with Wire(scp.port).associate() as first, Wire(scp.port) as second:
        second.send(wire.association_request())
        assert second.read() == (wire.REJECT, bytes([0, 2, 3, 2]))
        assert ends(scp) == [AssociationEnd.REFUSED]  # so that its CT studies wait for its next try
        subprocess.run([program("echoscu"), *scp.target()], check=True)
        first.send(wire.RELEASE)
        assert first.read()[0] == wire.RELEASED
        assert offer(scp, film()).Status == 0
    assert "limits.associations" in scp.rejections[0].reason


@pytest.mark.parametrize(
    ("method", "error", "status", "comment"),
    [
        ("check_free_space", OSError(errno.ENOSPC, "No room"), 0xA700, "No room"),
        ("store", OSError(errno.EAGAIN, "No database"), 0xA700, "No database"),
        ("store", BadObject("Too deep"), 0xC000, "Too deep"),
        ("new_path", KeyError("Test^Film"), 0xC211, "KeyError"),
    ],
)
def test_a_refusal_says_why_leaves_nothing_and_keeps_the_association(scp, method, error, status, comment):
    association = scp.associate((CR,))
    working = getattr(scp, method)
    setattr(scp, method, failing(error))
    response = association.send_c_store(film())
    assert (response.Status, response.ErrorComment, scp.files()) == (status, comment, [])
    setattr(scp, method, working)
    assert association.send_c_store(film()).Status == 0
    association.release()
    assert ends(scp) == [AssociationEnd.REFUSED]


def test_free_space_is_checked_again_as_an_object_grows(scp):
    scp.check_free_space = lambda: scp.files() and failing(OSError(errno.ENOSPC, "No room"))()
    assert offer(scp, changed(film(), PixelData=bytes(5 * MIB))).Status == 0xA700
    assert scp.files() == []


def test_a_write_that_fails_halfway_means_try_later(scp, tmp_path):
    path = save(changed(film(), PixelData=bytes(40 * MIB)), tmp_path / "film.dcm")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30 * MIB, limits[1]))
    try:
        response = send_bytes(path, scp.port, "PACS")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (response.Status, scp.files()) == (0xA700, [])


def test_a_sender_that_dies_halfway_leaves_nothing(scp):
    with Wire(scp.port).associate() as caller:
        caller.begin_store()
        caller.send(data_pdu(value(bytes(1000), last=False)))
        wait_until(scp.files, "the file to be opened")
    assert (ends(scp), scp.files(), scp.instances) == ([AssociationEnd.ABORTED], [], [])


def test_an_object_past_the_limit_is_refused_while_it_is_still_arriving(scp):
    scp.configure(limits={"radiograph_mib": 1})
    with Wire(scp.port).associate() as caller:
        caller.begin_store()
        caller.send(data_pdu(value(bytes(MIB // 2), last=False)) * 3)
        response = caller.response()
        assert (response.Status, response.ErrorComment) == (0xC000, "The object is larger than 1 MiB")
        assert scp.files() == []
        caller.send(data_pdu(value(b"")) + wire.RELEASE)
        assert caller.read()[0] == wire.RELEASED


def test_dcmtk_goes_on_to_the_next_file_after_one_that_is_too_large(scp, tmp_path):
    scp.configure(limits={"radiograph_mib": 1, "ct_mib": 9})
    large = {"PixelData": bytes(8 * MIB)}
    datasets = [changed(film(), **large), changed(film(), SOPClassUID=uid.CTImageStorage, **large), film()]
    files = [save(dataset, tmp_path / str(number)) for number, dataset in enumerate(datasets)]
    subprocess.run([program("storescu"), "--no-halt", *scp.target(), *files], check=True)
    assert [instance.sop_class_uid for instance in scp.instances] == [uid.CTImageStorage, CR]


@pytest.mark.parametrize(
    ("stream", "comment"),
    [
        (zlib.compress(bytes(9 * MIB), wbits=-15), "The object is larger than 1 MiB"),
        (b"\xff" * 100, "The deflated data set is corrupt"),
    ],
    ids=["large", "corrupt"],
)
def test_a_deflated_object_is_checked_as_it_inflates(scp, stream, comment):
    scp.configure(limits={"radiograph_mib": 1})
    with Wire(scp.port).associate(CR, uid.DeflatedExplicitVRLittleEndian) as caller:
        caller.begin_store()
        caller.send(data_pdu(value(stream)))
        assert (caller.response().ErrorComment, scp.files()) == (comment, [])


def test_a_message_may_be_packed_into_pdus_in_any_way(scp):
    command = wire.store_command()
    halves = value(command[:9], command=True, last=False), value(command[9:], command=True)
    with Wire(scp.port).associate() as caller:
        caller.send(data_pdu(*halves, value(b"ab", last=False)))
        caller.send(data_pdu(value(b"cd", last=False), value(b""), *halves, value(b"ef")))
        assert [caller.response().Status for _ in range(2)] == [0, 0]
    assert scp.instances[0].file.read_bytes().endswith(b"abcd")
    assert scp.instances[1].file.read_bytes().endswith(b"ef")


@pytest.mark.parametrize(
    ("sop_class", "elements", "status"),
    [
        (VERIFICATION, {}, 0x0211),
        (uid.XRayRadiationDoseSRStorage, {"AffectedSOPClassUID": CR}, 0xC000),
        (CR, {"CommandField": 0x20}, 0x0211),
        (CR, {"AffectedSOPInstanceUID": ""}, 0xC000),
    ],
)
def test_what_is_not_stored_gets_no_success(scp, sop_class, elements, status):
    with Wire(scp.port).associate(sop_class) as caller:
        caller.begin_store(**elements)
        caller.send(data_pdu(value(b"ab")))
        assert (caller.response().Status, scp.files()) == (status, [])


@pytest.mark.parametrize(
    "content",
    [
        b"\x04\x00\xff\xff\xff\xff",
        data_pdu(value(bytes(1500), command=True, last=False)) * 2,
        data_pdu(value(b"ab")),
        data_pdu(value(wire.store_command(), command=True, context=3)),
        data_pdu(value(wire.store_command(), command=True), value(b"ab", last=False)) + wire.RELEASE,
    ],
    ids=["long PDU", "long command", "no command", "unknown context", "early release"],
)
def test_a_breach_of_the_protocol_aborts_that_association_alone(scp, content):
    with Wire(scp.port).associate() as caller:
        caller.send(content)
        assert caller.read()[0] in (wire.ABORT, None)
    assert (ends(scp), scp.files(), echo(scp)) == ([AssociationEnd.ABORTED], [], True)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_the_pdus_raises_an_unexpected_fault(scp, data):
    store = data_pdu(value(wire.store_command(), command=True), value(b"ab"))
    content = bytearray(wire.association_request() + store + wire.RELEASE)
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with capture_logs() as logs, Wire(scp.port) as caller:
        caller.finish(content)
    assert [
        line for line in logs if line["event"] == "unexpected fault" or line.get("status") == "C211"
    ] == []
    assert len(scp.associations) == len(scp.ends)


def test_stopping_disconnects_a_caller_after_the_grace_period_and_tells_ingest(scp):
    with Wire(scp.port).associate() as caller:
        scp.acceptor.stop(grace_s=0.1)
        assert (caller.read()[0], ends(scp)) == (None, [AssociationEnd.ABORTED])


def test_a_port_in_use_is_named(scp):
    with pytest.raises(ConfigError, match=rf"node\.port: another program is using {scp.port}"):
        Acceptor(lambda: scp.config, scp)
