"""Writes a C-STORE's data set to a file as it arrives.

pynetdicom's own chunked receive writes to the system's temp folder, leaves the file there when the
sender dies, knows no limit, and drops the connection on a full disk. So its buffer is replaced.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BufferedWriter, BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from kubnode.imaging.syntaxes import RADIOGRAPH_CLASSES

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_OBJECT_BYTES = 512 * 2**20
PREAMBLE = bytes(128) + b"DICM"


class BadObject(Exception):
    """Sending it again would not help."""


class Incoming(BytesIO):
    """A fault does not stop the transfer: the rest is read and dropped, so that it can be answered."""

    def __init__(self, association: Association, message: DIMSEMessage, new_path: Callable[[], Path]) -> None:
        super().__init__()
        self._association, self._message, self._new_path = association, message, new_path
        self._started = False
        self._path: Path | None = None
        self._file: BufferedWriter | None = None
        self._inflater: zlib._Decompress | None = None
        self._fault: OSError | BadObject | None = None

    def write(self, fragment: ReadableBuffer, /) -> int:
        try:
            if not self._started:
                self._started = True
                self._open()
            if self._file is not None:
                self._append(self._file, fragment)
        except (OSError, BadObject) as fault:
            self._fault = fault
            self.discard()
        return len(memoryview(fragment))

    def finish(self) -> Path | None:
        """The whole file, or None for a class that is not kept. Raises the fault, if there was one."""
        if self._fault is not None:
            raise self._fault
        if not self._started:
            raise BadObject("The request has no data set")
        if self._file is not None:
            self._file.close()
        return self._path

    def discard(self) -> None:
        if self._file is not None and self._path is not None:
            with suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
        self._file = self._path = None

    def _open(self) -> None:
        contexts = {context.context_id: context for context in self._association.accepted_contexts}
        context = contexts.get(self._message.context_id)
        instance_uid = self._message.command_set.get("AffectedSOPInstanceUID")
        if context is None or not isinstance(instance_uid, UID) or not instance_uid:
            raise BadObject("The request names no SOP instance")
        if context.abstract_syntax is None or context.abstract_syntax not in RADIOGRAPH_CLASSES:
            return
        syntax = context.transfer_syntax[0]
        if syntax == DeflatedExplicitVRLittleEndian:
            # Inflated here, where the limit holds. pydicom would do it all in memory, even for a header.
            syntax, self._inflater = ExplicitVRLittleEndian, zlib.decompressobj(-zlib.MAX_WBITS)
        meta = create_file_meta(
            sop_class_uid=context.abstract_syntax, sop_instance_uid=instance_uid, transfer_syntax=syntax
        )
        self._path = self._new_path()
        self._file = self._path.open("xb")
        self._file.write(PREAMBLE + encode_file_meta(meta))

    def _append(self, file: BufferedWriter, fragment: ReadableBuffer) -> None:
        if self._inflater is None:
            _write_within_limit(file, fragment)
            return
        try:
            while piece := self._inflater.decompress(fragment, 2**22):
                _write_within_limit(file, piece)
                fragment = self._inflater.unconsumed_tail
        except zlib.error as error:
            raise BadObject("The deflated data set is corrupt") from error


def _write_within_limit(file: BufferedWriter, data: ReadableBuffer) -> None:
    file.write(data)
    if file.tell() > MAX_OBJECT_BYTES:
        raise BadObject(f"The object is larger than {MAX_OBJECT_BYTES // 2**20} MiB")
