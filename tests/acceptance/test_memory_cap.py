"""Files past a limit are refused, with the limit named, by a process that could not hold them."""

import json
import struct
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from kubnode.dicom.read import errors
from kubnode.dicom.read.ct.choose import choose, size_skip_reason
from kubnode.dicom.read.ct.slices import describe
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from tests.support.films import changed, item, radiograph, save
from tests.support.results import picture
from tests.support.series import ct_series, enhanced, save_series

SPARE_MIB = 256  # beyond what the imports took
CAPPED = f"""
import json, re, resource, sys
from pathlib import Path
from kubnode.pipeline import process, warm_up
from tests.support.series import Thresholder

warm_up()
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + {SPARE_MIB} * 2**20,) * 2)
folders = Path(sys.argv[1]).iterdir()
print(json.dumps({{f.name: process(list(f.iterdir()), Thresholder(), ()).analysis.reason for f in folders}}))
"""
UNDEFINED = 0xFFFFFFFF
CONTENT_SEQUENCE = (0x0040, 0xA730)


def element(tag, length, vr=b""):
    return struct.pack("<HH", *tag) + (vr + bytes(2) if vr else b"") + struct.pack("<I", length)


def opening(length=UNDEFINED):
    return element((0xFFFE, 0xE000), length)


def raw(folder, body, syntax=uid.ExplicitVRLittleEndian):
    name = syntax.encode() + bytes(len(syntax) % 2)
    (folder / "file").write_bytes(
        bytes(128) + b"DICM\2\0\x10\0UI" + struct.pack("<H", len(name)) + name + body
    )


def nested_with_lengths(folder):
    body = b""
    for _ in range(2000):
        body = element(CONTENT_SEQUENCE, len(body) + 8) + opening(len(body)) + body
    raw(folder, body, uid.ImplicitVRLittleEndian)


def deflated_zeros(folder):
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start, zeros = (
        deflater.compress(part) + deflater.flush(zlib.Z_FULL_FLUSH)
        for part in (element((0x7FE0, 0x0010), 4000 * 2**20, b"OW"), bytes(2**20))
    )
    raw(folder, start + zeros * 4000 + deflater.flush(), uid.DeflatedExplicitVRLittleEndian)


def huge_file(folder):
    with save(radiograph(picture()), folder / "file").open("ab") as file:
        file.truncate(errors.MAX_FILE_BYTES + 2)


def huge_film(folder):
    film = changed(radiograph(picture()), Rows=20000, Columns=20000, PixelData=None)
    with save(film, folder / "file").open("ab") as file:
        file.write(element((0x7FE0, 0x0010), 800_000_000, b"OW"))
        file.truncate(file.tell() + 800_000_000)


def lying_codestream(folder):
    film = radiograph(picture())
    film.compress(uid.JPEGLSLossless)
    film.PixelData = film.PixelData.replace(struct.pack(">HH", 101, 83), struct.pack(">HH", 60000, 60000))
    save(film, folder / "file")


def endless_runs(folder):
    film = radiograph(picture(), bits=8)
    film.add_new("PixelData", "OB", encapsulate([struct.pack("<16I", 1, 64, *[0] * 14) + b"\x81\0" * 2**22]))
    film.file_meta.TransferSyntaxUID = uid.RLELossless
    save(film, folder / "file")


BOMBS = {
    "nested too deeply; the limit is 32": [
        lambda folder: raw(folder, (element(CONTENT_SEQUENCE, UNDEFINED, b"SQ") + opening()) * 100_000),
        nested_with_lengths,
    ],
    "too many sequence items; the limit is 250,000": [
        lambda folder: raw(folder, element(CONTENT_SEQUENCE, UNDEFINED, b"SQ") + opening(0) * 2_000_000)
    ],
    "too many elements; the limit is 1,000,000": [
        lambda folder: raw(folder, element((0x0009, 0x1000), 0) * 1_100_000, uid.ImplicitVRLittleEndian)
    ],
    "PixelSpacing has 16,777,216 bytes; the limit": [
        lambda folder: raw(
            folder, element((0x0028, 0x0030), 2**24) + b"1\\" * 2**23, uid.ImplicitVRLittleEndian
        )
    ],
    "inflates to more than the limit of 512 MiB": [deflated_zeros],
    "larger than the limit of 2,176 MiB": [huge_file],
    "20000 x 20000 pixels; the limit is 100,000,000": [huge_film],
    "compressed pixel data hold 60000 x 60000": [lying_codestream],
    "hold more samples than the header gives": [endless_runs],
    "20 x 9000 x 9000 voxels; the limit is 1,073,741,824": [
        lambda folder: save_series([changed(one, Rows=9000, Columns=9000) for one in ct_series()], folder)
    ],
    "2,000,000 slices; the limit is 4,000": [
        lambda folder: save(changed(enhanced(ct_series()), NumberOfFrames=2_000_000), folder / "file")
    ],
}
CASES = [(cause, write) for cause, writers in BOMBS.items() for write in writers]


@pytest.fixture(scope="module")
def reasons(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    for number, (_, write) in enumerate(CASES):
        (root / str(number)).mkdir()
        write(root / str(number))
    save_series(ct_series(), root / "sound")
    command = [sys.executable, "-c", CAPPED, root]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


@pytest.mark.parametrize("number", range(len(CASES)), ids=[cause for cause, _ in CASES])
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(number, reasons):
    assert CASES[number][0] in reasons[str(number)]


def test_a_sound_series_is_analysed_under_the_same_cap(reasons):
    assert reasons["sound"] is None


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
@pytest.mark.parametrize("undefined_length", [False, True])
def test_nesting_up_to_the_limit_is_read(syntax, undefined_length, tmp_path):
    film = inner = radiograph(picture())
    for _ in range(errors.MAX_NESTING):
        inner.ContentSequence = [item(CodeMeaning="beside"), item(CodeMeaning="within")]
        inner["ContentSequence"].is_undefined_length = undefined_length
        inner = inner.ContentSequence[1]
        inner.is_undefined_length_sequence_item = undefined_length
    film.file_meta.TransferSyntaxUID = syntax
    assert read_file(save(film, tmp_path / "film.dcm")).Rows == 101
    inner.ContentSequence = [item(CodeMeaning="too deep")]
    with pytest.raises(Unreadable, match="nested too deeply"):
        read_file(save(film, tmp_path / "film.dcm"))


def test_a_classic_series_may_have_as_many_slices_as_the_limit():
    [first] = map(describe, ct_series([0]))
    frames = (
        replace(first.frames[0], uid=str(at), position_mm=(0, 0, at)) for at in range(errors.MAX_SLICES + 1)
    )
    instances = [replace(first, uid=frame.uid, frames=(frame,)) for frame in frames]
    assert size_skip_reason(choose(instances[1:])[0].stacks[0]) is None
    assert "4,001 slices; the limit is 4,000" in size_skip_reason(choose(instances)[0].stacks[0])
