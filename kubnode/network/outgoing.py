"""A file that is to be stored at a peer. It is read piece by piece, and never held in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32
from pynetdicom.dsutils import split_dataset

from kubnode.imaging import tags
from kubnode.network.elements import file_header

PIECE_BYTES = 2**20

_ITEM, _ITEM_END, _SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\x0d\xe0", b"\xfe\xff\xdd\xe0"
_UNDEFINED = 0xFFFFFFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}


@dataclass(frozen=True)
class Outgoing:
    file: Path
    sop_class: UID
    sop_instance: UID
    syntax: UID
    start: int  # of its data set

    @staticmethod
    def read(file: Path) -> Outgoing:
        """Only its meta header. Raises InvalidDicomError if that is damaged."""
        try:
            meta, start = split_dataset(file)
            uids = meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID
        except (OSError, MemoryError):
            raise
        except (*tags.MALFORMED, AttributeError) as error:
            raise InvalidDicomError from error
        if not all(isinstance(each, UID) and each.isascii() and 0 < len(each) <= 64 for each in uids):
            raise InvalidDicomError
        return Outgoing(file, *uids, start)

    @property
    def syntaxes(self) -> list[UID]:
        """Those in which it can be sent, the best first."""
        return [self.syntax, *([ImplicitVRLittleEndian] if self.syntax == ExplicitVRLittleEndian else [])]

    @contextmanager
    def encoded(self, syntax: UID) -> Iterator[Path]:
        """A file in one of its `syntaxes`. A copy lies beside it: a temp folder may be memory, or public."""
        if syntax == self.syntax:
            yield self.file
            return
        with NamedTemporaryFile(dir=self.file.parent, suffix=".part") as copy:
            copy.write(file_header(self.sop_class, self.sop_instance, syntax))
            with self.file.open("rb") as source:
                source.seek(self.start)
                _copy_as_implicit(source, copy, self.file.stat().st_size)
            copy.flush()
            yield Path(copy.name)


def _copy_as_implicit(source: IO[bytes], target: IO[bytes], end: float, *, has_vrs: bool = True) -> None:
    """Up to `end` or a delimiter. pydicom would load the pixels, and encode the patient's name anew."""
    while source.tell() < end:
        tag = _read(source, 4)
        vr = _read(source, 2) if has_vrs and tag[:2] != _ITEM[:2] else None
        field = _read(source, 6)[2:] if vr in _LONG_VRS else _read(source, 2 if vr else 4)
        length = int.from_bytes(field, "little")
        if tag in (_ITEM_END, _SEQUENCE_END):
            return
        if tag == _ITEM or vr == b"SQ" or length == _UNDEFINED:
            # Its length changes with the headers inside it, so a delimiter ends it: PS3.5 7.5.
            target.write(tag + _UNDEFINED.to_bytes(4))
            its_end = math.inf if length == _UNDEFINED else source.tell() + length
            _copy_as_implicit(source, target, its_end, has_vrs=has_vrs and vr != b"UN")
            target.write((_ITEM_END if tag == _ITEM else _SEQUENCE_END) + bytes(4))
        else:
            target.write(tag + length.to_bytes(4, "little"))
            for done in range(0, length, PIECE_BYTES):
                target.write(_read(source, min(PIECE_BYTES, length - done)))


def _read(source: IO[bytes], count: int) -> bytes:
    if len(content := source.read(count)) < count:
        raise InvalidDicomError
    return content
