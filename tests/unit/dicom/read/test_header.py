"""`HeaderReader` gives what `read_file` gives."""

from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from kubnode.dicom import tags
from kubnode.dicom.read import header
from kubnode.dicom.read.ct.slices import describe
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file, read_lazily
from kubnode.dicom.read.header import HeaderReader
from kubnode.dicom.read.identity import owner
from tests.support.films import changed, item, save
from tests.support.series import ct_series


def outcome(read, path):
    try:
        dataset = read(path)
    except Unreadable as error:
        return str(error)
    return owner(dataset), {tag: getattr(each, "value", None) or None for tag, each in dataset.items()}


def lazy_outcome(read, path):
    try:
        header, location = read(path)
    except Unreadable as error:
        return str(error)
    pixels = location and (location.syntax, set(location.elements), tags.values(location.open(), "PixelData"))
    return owner(header), describe(header), pixels


def assert_same(paths):
    reader, lazy = HeaderReader(), HeaderReader()
    for path in paths:
        assert outcome(reader.read, path) == outcome(lambda path: read_file(path, header_only=True), path)
        assert lazy_outcome(lazy.read_lazily, path) == lazy_outcome(read_lazily, path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_only_a_slice_with_other_elements_is_parsed(tmp_path, monkeypatch, syntax):
    slices = ct_series(range(0, -120, -15), SpecificCharacterSet="ISO_IR 192", ImageComments="one")
    changed(slices[1], PatientName="山田^太郎", PatientID="ANOTHER", ImageComments="a longer one")
    changed(slices[4], SpecificCharacterSet="ISO_IR 100", PatientName="Müller")
    changed(slices[5], SourceImageSequence=[item(ReferencedSOPInstanceUID="1.2")])
    changed(slices[6], SourceImageSequence=[item(ReferencedSOPInstanceUID="1.3")])
    for each in slices:
        each.file_meta.TransferSyntaxUID = syntax
    paths = [save(each, tmp_path / str(number)) for number, each in enumerate(slices)]
    monkeypatch.setattr(header, "read_file", parse := Mock(side_effect=read_file))
    assert_same(paths)
    assert [call.args[0].name for call in parse.mock_calls] == ["0", "4", "5", "6", "7"]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_pixels_are_located_without_a_parse_unless_the_file_does_not_end_with_them(
    tmp_path, monkeypatch, syntax
):
    slices = ct_series(range(0, -120, -15), shape=(48, 48))
    for each in slices:
        each.file_meta.TransferSyntaxUID = syntax
    paths = [save(each, tmp_path / str(number)) for number, each in enumerate(slices)]
    paths[3].write_bytes(paths[3].read_bytes()[:-2])
    paths[5].write_bytes(paths[5].read_bytes() + bytes(2))
    monkeypatch.setattr(header, "read_lazily", parse := Mock(side_effect=read_lazily))
    assert_same(paths)
    assert [call.args[0].name for call in parse.mock_calls] == ["0", "3", "5"]


@pytest.mark.filterwarnings("ignore")
def test_real_series_and_every_encoding(shared_data):
    series = [
        path for folder in (shared_data / "ct-series").iterdir() for path in sorted(folder.glob("*.dcm"))[:5]
    ]
    assert series
    assert_same(series + [path for path in sorted((shared_data / "dicom").iterdir()) for _ in range(2)])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(at=st.integers(340, 900), byte=st.integers(0, 255), length=st.none() | st.integers(0, 900))
def test_a_damaged_slice_after_a_whole_one(tmp_path_factory, at, byte, length):
    folder = tmp_path_factory.getbasetemp()
    whole = save(
        ct_series([0], shape=(48, 48), SOPInstanceUID="1.2.5", SeriesInstanceUID="1.2.6")[0], folder / "a"
    )
    content = bytearray(whole.read_bytes())
    content[at % len(content)] = byte
    (folder / "b").write_bytes(content[:length])
    assert_same([whole, folder / "b", whole])
