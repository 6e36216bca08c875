"""A multipart body of DICOM files, from STOW-RS or WADO-RS, written to the spool while it arrives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.message import Message
from itertools import chain
from pathlib import Path

from pydicom.config import IGNORE
from pydicom.uid import UID
from python_multipart import MultipartParser

from kubnode.config import LimitSettings
from kubnode.dicom.net.ingest import BadObject, Ingest
from kubnode.dicom.net.scp.acceptor import C_STORE, size_limit_mib, write_instance
from kubnode.dicom.net.scp.negotiation import AcceptedContext
from kubnode.dicom.net.scp.pdu import Command, Request
from kubnode.dicom.read.files import has_preamble, read_file_header
from kubnode.dicom.syntaxes import decodable_syntaxes

MULTIPART_DICOM = 'multipart/related; type="application/dicom"'
MAX_META_BYTES = 2**16
MAX_PARTS = 20_000


class BadMultipart(Exception):
    """The body as a whole is malformed or cut short."""


class UnsupportedSyntax(BadObject):
    """The object may be sent again in another transfer syntax."""


def boundary_of(content_type: str) -> str | None:
    """None unless the body is of DICOM files."""
    header = Message()
    header["Content-Type"] = content_type
    kind = str(header.get_param("type", "application/dicom")).lower()
    is_dicom = header.get_content_type() == "multipart/related" and kind == "application/dicom"
    return header.get_boundary() if is_dicom else None


def split_parts(chunks: Iterable[bytes], boundary: str) -> Iterator[Iterator[bytes]]:
    """The pieces of each part. Asking for the next part discards the rest of this one."""
    events = _parse(chunks, boundary)
    for count, first in enumerate(events, 1):
        if count > MAX_PARTS:
            raise BadMultipart(f"The body has more than {MAX_PARTS} parts")
        if first is not None:
            pieces = chain([first], iter(events.__next__, None))
            yield pieces
            for _ in pieces:
                pass


def _parse(chunks: Iterable[bytes], boundary: str) -> Iterator[bytes | None]:
    """Yields pieces, and None at the end of each part. A part has ended only once its boundary has come."""
    events: list[bytes | None] = []
    ends: list[bool] = []
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_data": lambda data, start, end: events.append(data[start:end]),
                "on_part_end": lambda: events.append(None),
                "on_end": lambda: ends.append(True),
            },
        )
        for chunk in chunks:
            parser.write(chunk)
            yield from events
            events.clear()
    except ValueError as error:
        raise BadMultipart("The multipart body is malformed") from error
    if not ends:
        raise BadMultipart("The multipart body ends before its last boundary")


@dataclass(frozen=True)
class Part:
    """A PS3.10 file, of which only the meta header has been read."""

    sop_class: UID
    sop_instance: str
    syntax: UID
    data_set: Iterator[memoryview]

    @staticmethod
    def read(pieces: Iterator[bytes]) -> Part:
        """Raises BadObject."""
        start, size = [], 0
        while size < MAX_META_BYTES and (piece := next(pieces, None)) is not None:
            start.append(piece)
            size += len(piece)
        content = b"".join(start)
        end, *uids = read_file_header(content)
        if not has_preamble(content):
            raise BadObject("The part is not a DICOM file")
        if not all(0 < len(each) <= 64 and each.isascii() and each.isprintable() for each in uids):
            raise BadObject("The file's meta header lacks its SOP class, SOP instance or transfer syntax")
        sop_class, sop_instance, syntax = uids
        data_set = chain([memoryview(content)[end:]], map(memoryview, pieces))
        return Part(UID(sop_class, IGNORE), sop_instance, UID(syntax, IGNORE), data_set)

    def write(self, ingest: Ingest, limits: LimitSettings) -> Path:
        """As a C-STORE's data set is written, and under the same limits. Raises OSError or BadObject."""
        if self.syntax not in decodable_syntaxes():
            raise UnsupportedSyntax(f"The node cannot decode {self.syntax.name}")
        command = Command(C_STORE, 0, self.sop_class, self.sop_instance, True)
        request = Request(0, command, self.data_set)
        limit_mib = size_limit_mib(limits, self.sop_class)
        return write_instance(request, AcceptedContext(self.sop_class, self.syntax), ingest, limit_mib)
