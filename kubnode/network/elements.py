"""The few elements that go with every object: its command, the response, and its file's header.

They are packed here because pydicom's datasets took longer over them than the object took to arrive.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

from pydicom.uid import UID

from kubnode import __version__
from kubnode.imaging.structure import walk

# How the node names its software to a peer and in a file: PS3.7 D.3.3.2. The UID never changes.
IMPLEMENTATION_CLASS_UID = UID("2.25.100086113477792573500768685603593823052")
IMPLEMENTATION_VERSION_NAME = f"KUBNODE_{__version__}"[:16]

# A command's elements, all in group 0000: PS3.7 E.1.
_GROUP_LENGTH, _SOP_CLASS, _OPERATION, _MESSAGE_ID, _RESPONDED_TO = 0x0000, 0x0002, 0x0100, 0x0110, 0x0120
_DATA_SET_TYPE, _STATUS, _ERROR_COMMENT, _SOP_INSTANCE = 0x0800, 0x0900, 0x0902, 0x1000
_NO_DATA_SET, _RESPONSE = 0x0101, 0x8000

_PREAMBLE = bytes(128) + b"DICM"
_META_VERSION = struct.pack("<HH2s2xI2B", 2, 1, b"OB", 2, 0, 1)
_US, _UL = struct.Struct("<H"), struct.Struct("<I")


@dataclass(frozen=True)
class Command:
    operation: int
    message_id: int
    sop_class_uid: str
    sop_instance_uid: str
    has_data: bool

    @staticmethod
    def decode(content: bytes) -> Command:
        """Raises ValueError if it lacks what any request has."""
        values = {tag: content[start : start + length] for tag, start, length, _ in walk(content, 0)}

        def number(tag: int) -> int:
            if len(value := values.get(tag, b"")) < _US.size:
                raise ValueError(f"A command has no element (0000,{tag:04X})")
            return int(_US.unpack_from(value)[0])

        def uid(tag: int) -> str:
            return values.get(tag, b"").decode("latin-1").strip(" \0")

        has_data = number(_DATA_SET_TYPE) != _NO_DATA_SET
        return Command(number(_OPERATION), number(_MESSAGE_ID), uid(_SOP_CLASS), uid(_SOP_INSTANCE), has_data)

    def response(self, status: int, comment: str | None = None) -> bytes:
        values = {
            _SOP_CLASS: _padded(self.sop_class_uid),
            _OPERATION: _US.pack(self.operation | _RESPONSE),
            _RESPONDED_TO: _US.pack(self.message_id),
            _DATA_SET_TYPE: _US.pack(_NO_DATA_SET),
            _STATUS: _US.pack(status),
        }
        if comment:
            values[_ERROR_COMMENT] = _padded(comment[:64], " ")
        if self.sop_instance_uid:
            values[_SOP_INSTANCE] = _padded(self.sop_instance_uid)
        body = b"".join(_command_element(tag, value) for tag, value in values.items())
        return _command_element(_GROUP_LENGTH, _UL.pack(len(body))) + body


def file_header(sop_class_uid: str, sop_instance_uid: str, syntax: str) -> bytes:
    """All that comes before the data set: PS3.10 7.1."""
    body = (
        _META_VERSION
        + _meta_element(0x0002, b"UI", _padded(sop_class_uid))
        + _meta_element(0x0003, b"UI", _padded(sop_instance_uid))
        + _meta_element(0x0010, b"UI", _padded(syntax))
        + _meta_element(0x0012, b"UI", _padded(IMPLEMENTATION_CLASS_UID))
        + _meta_element(0x0013, b"SH", _padded(IMPLEMENTATION_VERSION_NAME, " "))
    )
    return _PREAMBLE + _meta_element(_GROUP_LENGTH, b"UL", _UL.pack(len(body))) + body


def _command_element(number: int, value: bytes) -> bytes:
    return struct.pack("<HHI", 0, number, len(value)) + value


def _meta_element(number: int, vr: bytes, value: bytes) -> bytes:
    return struct.pack("<HH2sH", 2, number, vr, len(value)) + value


def _padded(text: str, padding: str = "\0") -> bytes:
    return (text + padding * (len(text) % 2)).encode("latin-1", "replace")
