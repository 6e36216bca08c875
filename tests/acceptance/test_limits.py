"""Input past each stated limit, sent to a real node that has too little memory to try."""

import re
import resource
import struct
import zlib
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from kubnode.config import LimitSettings
from kubnode.dicom.read import errors
from kubnode.phantom.kub import make_phantom
from tests.support import wire
from tests.support.films import CR, changed, save
from tests.support.node import Archive, Node, film, send_bytes
from tests.support.wire import Wire, data_pdu, value

MIB = 2**20
HEADROOM = 400 * MIB  # over what each process holds at start; less than one object of the largest size
LIMITS = LimitSettings()
TOO_LARGE = f"The object is larger than {LIMITS.radiograph_mib} MiB"


def status_kib(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Archive() as archive:
        node = Node(tmp_path_factory.mktemp("limits"), node={"quiet_s": 0.2}, pacs=archive.peer)
        with node.process():
            pids = node.popen.pid, node.inference_pid()
            for pid in pids:
                cap = status_kib(pid, "VmData") * 1024 + HEADROOM
                resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
            yield node
            assert (node.popen.poll(), node.inference_pid()) == (None, pids[1])
            assert "Memory" not in node.log() and "attempt failed" not in node.log()


def job_for(node, path):
    count = len(node.jobs())
    assert send_bytes(path, node.port, "PACS").Status == 0
    return node.settled(count + 1)[-1]


def test_an_endless_object_is_refused_once_it_is_too_large(node):
    with Wire(node.port).associate() as caller:
        caller.begin_store()
        piece = data_pdu(value(bytes(MIB // 2), last=False))
        for _ in range(2 * LIMITS.radiograph_mib + 1):
            caller.send(piece)
        assert caller.response().ErrorComment == TOO_LARGE
        assert list(node.store.spool.incoming.iterdir()) == []


def test_an_object_that_inflates_to_gigabytes_is_refused(node):
    deflater = zlib.compressobj(wbits=-15)
    block = deflater.compress(bytes(16 * MIB)) + deflater.flush(zlib.Z_FULL_FLUSH)
    with Wire(node.port).associate(CR, uid.DeflatedExplicitVRLittleEndian) as caller:
        caller.begin_store()
        caller.send(data_pdu(value(block * 60, last=False)) * 4)
        assert caller.response().ErrorComment == TOO_LARGE


def test_one_association_too_many_is_told_to_try_later(node):
    with ExitStack() as stack:
        callers = [stack.enter_context(Wire(node.port)).associate() for _ in range(LIMITS.associations)]
        extra = stack.enter_context(Wire(node.port))
        extra.send(wire.association_request())
        assert extra.read() == (wire.REJECT, bytes([0, 2, 3, 2]))
        for caller in callers:
            caller.finish(wire.RELEASE)


def test_a_small_file_that_decodes_to_gigabytes_fails_with_the_limit(node, tmp_path):
    start_of_frame = b"\xff\xf7" + struct.pack(">HBHHB3B", 11, 12, 60000, 60000, 1, 1, 0x11, 0)
    stream = b"\xff\xd8" + start_of_frame + b"\xff\xda\x00\x08\x01\x01\x00\x00\x00\x00" + b"\xff\x7f" * 9000
    bomb = changed(film(), Rows=60000, Columns=60000, PixelData=encapsulate([stream + b"\xff\xd9"]))
    bomb["PixelData"].is_undefined_length = True
    bomb.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    job = job_for(node, save(bomb, tmp_path / "film.dcm"))
    assert job.state == "failed" and "limit" in job.reason, job.reason


def test_a_ct_with_too_many_slices_is_refused_with_the_limit(node, tmp_path):
    frames = errors.MAX_SLICES + 1
    ct = changed(film(), SOPClassUID=uid.EnhancedCTImageStorage, Modality="CT", NumberOfFrames=frames)
    job = job_for(node, save(changed(ct, Rows=512, Columns=512), tmp_path / "ct.dcm"))
    assert job.state in ("failed", "skipped") and f"{errors.MAX_SLICES:,}" in job.reason, job.reason


@pytest.mark.parametrize(
    ("sequence", "limit"),
    [
        (
            (b"\xfe\xff\x00\xe0\xff\xff\xff\xff\x40\x00\x30\xa7SQ\0\0\xff\xff\xff\xff") * 10**5,
            errors.MAX_NESTING,
        ),
        (b"\xfe\xff\x00\xe0\0\0\0\0" * 4 * 10**6, errors.MAX_ITEMS),
    ],
    ids=["deep", "wide"],
)
def test_sequences_past_their_limits_fail_with_the_limit(node, tmp_path, sequence, limit):
    header = BytesIO()
    changed(film(), PixelData=None).save_as(header, enforce_file_format=True)
    content = header.getvalue().rpartition(b"\xe0\x7f\x10\x00")[0] or header.getvalue()
    (tmp_path / "film.dcm").write_bytes(content + b"\x40\x00\x30\xa7SQ\0\0\xff\xff\xff\xff" + sequence)
    job = job_for(node, tmp_path / "film.dcm")
    assert job.state == "failed" and f"the limit is {limit:,}" in job.reason, job.reason


@pytest.mark.filterwarnings("ignore")
def test_no_text_from_a_sender_becomes_a_path_or_a_line_of_the_log(node, tmp_path):
    hostile = "../../forged\nforged [info] job done\x1b[2J"
    keywords = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber", "Modality")
    source = changed(
        film(), PatientID="SECRET-ID", PatientName="Secret^Name", **dict.fromkeys(keywords, hostile)
    )
    job_for(node, save(source, tmp_path / "film.dcm"))
    with Wire(node.port) as caller:
        caller.finish(wire.association_request().replace(b"PACS        ", b"\nforged\x1b[2J "))
    assert list(node.folder.rglob("*forged*")) == []
    assert not re.search(r"^forged|\x1b|SECRET-ID|Secret", node.log(), re.MULTILINE)


def test_a_real_film_is_still_analysed_under_the_same_cap(node, tmp_path):
    assert job_for(node, save(make_phantom(spacing_mm=0.8).dataset(), tmp_path / "film.dcm")).state == "done"
