"""From a file to a dataset."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pydicom
from pydicom import Dataset, FileDataset, FileMetaDataset, uid

from kubnode.dicom import tags
from kubnode.dicom.memory import raise_if_lack_of_memory
from kubnode.dicom.read.errors import MAX_FILE_BYTES, MAX_INFLATED_BYTES, Unreadable
from kubnode.dicom.read.structure import Content, check_structure, walk

_PREAMBLE_BYTES = 128
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # with which a file without a preamble starts
_META_GROUP, _META_UIDS = 0x0002, (0x00020002, 0x00020003, 0x00020010)
_MOST_META_ELEMENTS = 1000
_BULK_BYTES = 2**26  # a larger value stays on disk until it is used, and so until its size has been checked
_LAZY_BYTES = 2**12
_HEADER_BYTES = 2**22  # the longest that is copied; an enhanced CT has about a kilobyte for each frame
_PIXEL_GROUPS = (0x0028, 0x7FE0)


@dataclass(frozen=True, eq=False)
class PixelLocation:
    """The few elements that say how a file's pixels are stored and where, to spare a second parse."""

    path: Path
    syntax: uid.UID
    elements: dict[Any, Any]

    @classmethod
    def of(cls, path: Path, syntax: uid.UID, dataset: Dataset) -> PixelLocation:
        return cls(path, syntax, {tag: each for tag, each in dataset.items() if tag >> 16 in _PIXEL_GROUPS})

    def open(self) -> Dataset:
        meta = FileMetaDataset()
        meta.TransferSyntaxUID = self.syntax
        encoding = self.syntax.is_implicit_VR, self.syntax.is_little_endian
        return FileDataset(str(self.path), Dataset(dict(self.elements)), None, meta, *encoding)


def read_file(path: Path, *, header_only: bool = False, defer_bytes: int = _BULK_BYTES) -> Dataset:
    """Read a DICOM file, with or without its file header, if it is within the limits."""
    try:
        if not is_dicom(path):
            raise Unreadable("The file is not DICOM." if path.stat().st_size else "The file is empty.")
    except OSError as error:
        raise_if_lack_of_memory(error)
        raise Unreadable(f"The file cannot be opened: {error.strerror}.") from error
    try:
        with path.open("rb") as file, _mapped(file, header_only) as content:
            header = _check_limits(content, header_only)
        # On a file, pydicom makes a system call for each element, and each call may switch threads.
        source = BytesIO(header) if header else path
        dataset = pydicom.dcmread(source, force=True, stop_before_pixels=header_only, defer_size=defer_bytes)
        if not dataset:
            # pydicom drops all that it has read when compressed pixels end early. The header still says
            # whose film it was.
            dataset = pydicom.dcmread(path, force=True, stop_before_pixels=True, defer_size=defer_bytes)
    except tags.MALFORMED as error:
        raise_if_lack_of_memory(error)
        raise Unreadable("The file is truncated or damaged: its header cannot be read.") from error
    if not tags.text(dataset.file_meta, "TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _syntax_as_read(dataset)
    return dataset


def read_lazily(path: Path) -> tuple[Dataset, PixelLocation | None]:
    """The pixels stay on disk. No location is given where it would be large, or could not lead to them."""
    try:
        dataset = read_file(path, defer_bytes=_LAZY_BYTES)
    except MemoryError:
        return read_file(path, header_only=True), None
    syntax = uid.UID(tags.text(dataset.file_meta, "TransferSyntaxUID"))
    if not syntax.is_transfer_syntax or syntax.is_deflated or "PerFrameFunctionalGroupsSequence" in dataset:
        return dataset, None
    return dataset, PixelLocation.of(path, syntax, dataset)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_PREAMBLE_BYTES + 4)
    return has_preamble(start) or start.startswith(_FIRST_GROUPS)


def _mapped(file: BinaryIO, header_only: bool) -> mmap:
    """If the file does not fit in memory, its header must still be read, for the "Not analysed" capture."""
    try:
        return mmap(file.fileno(), 0, access=ACCESS_READ)
    except OSError:
        if header_only and os.fstat(file.fileno()).st_size > _HEADER_BYTES:
            start = mmap(file.fileno(), _HEADER_BYTES, access=ACCESS_READ)
            if _check_limits(start, header_only):
                return start
        raise


def _check_limits(content: Content, header_only: bool) -> bytes | None:
    """With `header_only`, returns the file up to its pixels, if they are found and that is short."""
    if len(content) > MAX_FILE_BYTES:
        raise Unreadable(f"The file is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB.")
    start, _, _, syntax = read_file_header(content)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        if header_only and (header := _deflated_header(content, start)):
            return header
        check_structure(_inflate(content, start), 0, little_endian=True, header_only=header_only)
        return None
    big_endian = syntax == uid.ExplicitVRBigEndian if syntax else content[start : start + 2] == b"\x00\x08"
    end = check_structure(content, start, little_endian=not big_endian, header_only=header_only)
    return content[:end] if end and end <= _HEADER_BYTES else None


def _deflated_header(content: Content, start: int) -> bytes | None:
    """Deflated again without the pixels, since pydicom inflates all that it is given."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    first = inflater.decompress(content[start : start + _HEADER_BYTES], _HEADER_BYTES)
    end = check_structure(first, 0, little_endian=True, header_only=True)
    return content[:start] + zlib.compress(first[:end], 1, -zlib.MAX_WBITS) if end else None


class FileHeader(NamedTuple):
    """PS3.10 7.1. A UID that it lacks is empty."""

    end: int
    sop_class: str
    sop_instance: str
    syntax: str


def read_file_header(content: Content) -> FileHeader:
    end = _PREAMBLE_BYTES + 4 if has_preamble(content) else 0
    uids = dict.fromkeys(_META_UIDS, "")
    for tag, start, length, _ in islice(walk(content, end), _MOST_META_ELEMENTS):
        if tag >> 16 != _META_GROUP:
            break
        end = start + length
        if tag in uids:
            uids[tag] = content[start:end].decode("latin-1").strip(" \0")
    return FileHeader(end, *uids.values())


def has_preamble(content: Content) -> bool:
    return content[_PREAMBLE_BYTES : _PREAMBLE_BYTES + 4] == b"DICM"


def _inflate(content: Content, start: int) -> bytes:
    """Measured first, a piece at a time: a few kilobytes of zeros can stand for gigabytes."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for at in range(start, len(content), 2**14):
        size += len(inflater.decompress(content[at : at + 2**14]))
        if size > MAX_INFLATED_BYTES:
            raise Unreadable(
                f"The file inflates to more than the limit of {MAX_INFLATED_BYTES // 2**20} MiB."
            )
        if inflater.eof:
            break
    return zlib.decompress(content[start:], -zlib.MAX_WBITS)


def _syntax_as_read(dataset: Dataset) -> uid.UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
