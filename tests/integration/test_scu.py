"""The SCU against peers that behave, and peers that do not."""

import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import Dataset, dcmread, uid
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage

from kubnode.dicom.net.scu import Probe, StorageScu, StoreOutcome
from kubnode.dicom.net.sockets import VERIFICATION
from tests.support import wire
from tests.support.films import CR, DX, SC, changed, save
from tests.support.node import Archive, film

MIB = 2**20
IMPLICIT_ONLY = wire.result(1, None, 4) + wire.result(3, uid.ImplicitVRLittleEndian.encode())


@pytest.fixture
def files(tmp_path):
    return [save(film(sop_class=each), tmp_path / f"{each}.dcm") for each in (CR, DX, SC)]


def sender_to(archive):
    return StorageScu(calling_ae="KUBNODE", called_ae="PACS", host="127.0.0.1", port=archive.port)


def store_at(port, files):
    return StorageScu(calling_ae="KUBNODE", called_ae="PACS", host="127.0.0.1", port=port).store(files)


def outcomes(archive, files):
    with archive:
        return [response.outcome for response in sender_to(archive).store(files)]


@pytest.mark.parametrize("explicit", [[], [uid.ExplicitVRLittleEndian]])
def test_all_go_on_one_association_with_explicit_vr_where_the_peer_has_it(files, explicit):
    syntaxes = [uid.ImplicitVRLittleEndian, *explicit]
    archive = Archive(syntaxes=syntaxes)
    assert outcomes(archive, files) == [StoreOutcome.STORED] * 3
    assert len(archive.associations) == 1
    assert {each.file_meta.TransferSyntaxUID for each in archive.stored} == {syntaxes[-1]}


def test_a_class_that_is_declined_concerns_that_class_alone(files):
    assert outcomes(Archive(declines=[DX]), files) == [
        StoreOutcome.STORED,
        StoreOutcome.REFUSED,
        StoreOutcome.STORED,
    ]
    assert outcomes(Archive(declines=[CR, DX, SC]), files) == [StoreOutcome.REFUSED] * 3


def test_each_object_has_its_own_status(files):
    statuses = iter([0xA700, 0xC000, 0xB007])
    archive = Archive(answer=lambda event: next(statuses))
    assert outcomes(archive, files) == [StoreOutcome.LATER, StoreOutcome.REFUSED, StoreOutcome.STORED]


def test_an_abort_is_no_success(files):
    archive = Archive(answer=lambda event: (event.context.abstract_syntax == DX and event.assoc.abort()) or 0)
    assert outcomes(archive, files) == [StoreOutcome.STORED, StoreOutcome.LATER, StoreOutcome.UNTRIED]


def test_a_peer_that_is_down_or_rejects_us_is_unreachable(files):
    archive = Archive()
    assert {response.outcome for response in sender_to(archive).store(files)} == {StoreOutcome.UNREACHABLE}
    archive.entity.require_calling_aet = ["ANOTHER"]
    with archive:
        (response,) = sender_to(archive).store(files[:1])
    assert (response.outcome, "Calling AE title not recognised" in response.detail) == (
        StoreOutcome.UNREACHABLE,
        True,
    )


def test_no_response_is_lost_when_pynetdicoms_thread_is_slow_to_wake(files, monkeypatch):
    class SlowToWake(threading.Event):
        def wait(self):
            super().wait()
            time.sleep(0.1)

    def slowed(association, entity, mode):
        make(association, entity, mode)
        if association.is_requestor:
            association._reactor_checkpoint = SlowToWake()
            association._reactor_checkpoint.set()
            get = association.dimse.msg_queue.get
            association.dimse.msg_queue.get = lambda block, timeout: (
                time.sleep(0.2 * block),
                get(block, 10),
            )[1]

    make = Association.__init__
    monkeypatch.setattr(Association, "__init__", slowed)
    assert outcomes(Archive(), files) == [StoreOutcome.STORED] * 3


def test_a_lost_file_holds_up_no_other(files):
    files[0].unlink()
    assert outcomes(Archive(), files) == [StoreOutcome.REFUSED, StoreOutcome.STORED, StoreOutcome.STORED]


def test_a_store_that_is_stuck_can_be_interrupted(files):
    stuck, freed = threading.Event(), threading.Event()
    with Archive(answer=lambda event: stuck.set() or freed.wait(60)) as archive, ThreadPoolExecutor() as pool:
        sender = sender_to(archive)
        responses = pool.submit(sender.store, files[:1])
        assert stuck.wait(30)
        sender.interrupt()
        assert responses.result(30)[0].outcome is StoreOutcome.LATER
        freed.set()


def test_a_probe_says_which_kinds_of_result_the_peer_accepts():
    archive = Archive(declines=[uid.SegmentationStorage])
    with archive:
        assert "does not accept C-ECHO" in sender_to(archive).probe().fault
    archive.entity.add_supported_context(VERIFICATION)
    with archive:
        assert sender_to(archive).probe() == Probe(None, frozenset({"sc", "sr", "gsps"}))
    assert archive.stored == []


def test_a_probe_tells_a_closed_port_from_one_that_speaks_no_dicom():
    archive = Archive()
    assert sender_to(archive).probe().fault.startswith(f"Cannot connect to 127.0.0.1:{archive.port}")
    with socket.create_server(("127.0.0.1", archive.port)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(lambda: listener.accept()[0].close())
        assert sender_to(archive).probe().fault.startswith("No DICOM answer")


@pytest.mark.parametrize(
    ("reply", "pause_s"),
    [
        (wire.acceptance(user=wire.user_items(0)), 0),
        (wire.acceptance(IMPLICIT_ONLY, wire.user_items(MIB)), 0),
        (wire.acceptance(user=wire.user_items(MIB)), 0.01),
    ],
    ids=["no largest PDU", "implicit VR", "slow"],
)
def test_a_large_object_is_never_held_in_memory(tmp_path, reply, pause_s):
    file, sizes = save(changed(film(), PixelData=bytes(48 * MIB)), tmp_path / "large.dcm"), []
    with wire.answering(reply, lambda piece: sizes.append(len(piece)) or time.sleep(pause_s)) as port:
        tracemalloc.start()
        try:
            (response,) = store_at(port, [file])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (response.outcome, list(tmp_path.iterdir())) == (StoreOutcome.STORED, [file])
    assert peak < 24 * MIB and sum(sizes) > 48 * MIB


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_implicit_vr_changes_no_value_not_even_a_name_in_the_wrong_character_set(
    tmp_path, is_undefined_length
):
    source, inner, outer = film(), Dataset(), Dataset()
    inner.CodeValue, outer.ConceptNameCodeSequence, outer.TextValue = "1", [inner, Dataset()], "text"
    source.update({"SpecificCharacterSet": "ISO_IR 192", "PatientID": "WXYZ", "ContentSequence": [outer]})
    source.ReferencedStudySequence = []
    source["ContentSequence"].is_undefined_length = is_undefined_length
    outer.is_undefined_length_sequence_item = is_undefined_length
    file = save(source, tmp_path / "film.dcm")
    file.write_bytes(file.read_bytes().replace(b"WXYZ", "王五".encode("gb18030")))
    with Archive(syntaxes=[uid.ImplicitVRLittleEndian]) as archive:
        sender_to(archive).store([file])
    assert archive.stored[0].get_item("PatientID").value == "王五".encode("gb18030")
    assert list(archive.stored[0]) == list(dcmread(file))


def test_a_peer_that_hangs_up_in_the_middle_of_a_large_object_ends_the_call(tmp_path, files):
    large = save(changed(film(), PixelData=bytes(48 * MIB)), tmp_path / "large.dcm")
    with wire.answering(wire.acceptance(), lambda piece: 1 / 0) as port:
        responses = store_at(port, [large, files[0]])
    assert [response.outcome for response in responses] == [StoreOutcome.LATER, StoreOutcome.UNTRIED]


def test_a_file_that_cannot_be_read_holds_up_no_other(files):
    files[0].unlink()
    files[0].mkdir()
    files[1].write_bytes(files[1].read_bytes()[:150])
    assert outcomes(Archive(), files) == [StoreOutcome.LATER, StoreOutcome.REFUSED, StoreOutcome.STORED]


def test_too_little_memory_halfway_through_an_object_is_named_and_is_that_objects_alone(files, monkeypatch):
    def fail_after_the_command(message, *arguments):
        yield next(encode(message, *arguments))
        if message.command_set.CommandField == 1 and message.command_set.AffectedSOPClassUID == DX:
            raise MemoryError
        yield from list(encode(message, *arguments))[1:]

    encode = DIMSEMessage.encode_msg
    monkeypatch.setattr(DIMSEMessage, "encode_msg", fail_after_the_command)
    with Archive() as archive:
        responses = sender_to(archive).store(files)
    assert [response.outcome for response in responses] == [
        StoreOutcome.STORED,
        StoreOutcome.LATER,
        StoreOutcome.UNTRIED,
    ]
    assert "too little memory" in responses[1].detail
