"""Writes a C-STORE's data set to a file as it arrives, within the limits of size and room."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from kubnode.network.desk import BadObject, Desk
from kubnode.network.elements import file_header
from kubnode.network.link import Request
from kubnode.network.negotiation import Context

MIB = 2**20
STRETCH_BYTES = 4 * MIB  # after each, room is checked and the disk is set to work


def receive(request: Request, context: Context, desk: Desk, limit_mib: int) -> Path:
    """Returns the whole file. If it raises, nothing is left."""
    if request.data is None:
        raise BadObject("The request has no data set")
    if not request.command.sop_instance_uid:
        raise BadObject("The request names no SOP instance")
    pieces: Iterable[bytes | memoryview] = request.data
    syntax = context.syntax
    if syntax == DeflatedExplicitVRLittleEndian:
        # Inflated here, where the limit holds. pydicom would do it all in memory, even for a header.
        pieces, syntax = _inflated(pieces), ExplicitVRLittleEndian
    desk.check_room()
    path = desk.new_path()
    try:
        with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(file_header(context.sop_class, request.command.sop_instance_uid, syntax))
            _write(file, pieces, desk, limit_mib)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _inflated(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for piece in pieces:
            # What follows the stream's end would pile up in the inflater.
            while not inflater.eof and (plain := inflater.decompress(piece, MIB)):
                yield plain
                piece = inflater.unconsumed_tail
    except zlib.error as error:
        raise BadObject("The deflated data set is corrupt") from error


def _write(file: BinaryIO, pieces: Iterable[bytes | memoryview], desk: Desk, limit_mib: int) -> None:
    start = stretch = end = file.tell()
    for piece in pieces:
        end += len(piece)
        if end - start > limit_mib * MIB:
            raise BadObject(f"The object is larger than {limit_mib} MiB")
        if end - stretch >= STRETCH_BYTES:
            desk.check_room()
            stretch = _write_behind(file, stretch)
        file.write(piece)
    _write_behind(file, stretch)


def _write_behind(file: BinaryIO, start: int) -> int:
    """Start the bytes from there on their way to the disk, so the fsync waits less. Returns their end."""
    file.flush()
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # it is only advice
            # Linux begins to write such pages, and keeps them in its cache as they are not yet clean.
            os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
    return file.tell()
