"""What the SCP hands to the rest of the node, and what it asks of it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Caller:
    peer: str | None  # None on a node with no peers
    ae_title: str
    address: str


@dataclass(frozen=True)
class AssociationInfo:
    """One association on which images may come."""

    id: str
    caller: Caller


@dataclass(frozen=True)
class ReceivedInstance:
    file: Path
    visit: AssociationInfo
    sop_class_uid: str
    sop_instance_uid: str

    @property
    def caller(self) -> Caller:
        return self.visit.caller


class AssociationEnd(StrEnum):
    RELEASED = "released"
    ABORTED = "aborted"
    REFUSED = "refused"  # an object was not taken, however the association then ended; or it got no slot


@dataclass(frozen=True)
class Rejection:
    """The titles are printable, and empty if the caller did not get as far as giving them."""

    calling_ae: str
    called_ae: str
    address: str
    reason: str


class BadObject(Exception):
    """Sending it again would not help."""


class Ingest(Protocol):
    """Each association calls it from a thread of its own. An OSError over an image means "try later"."""

    def opened(self, visit: AssociationInfo) -> None: ...

    def check_room(self) -> None:
        """Asked before an image's first byte is written, and again as it grows."""

    def new_path(self) -> Path: ...

    def keep(self, arrival: ReceivedInstance) -> None:
        """Success is answered once this has returned. On OSError or BadObject the file is removed."""

    def dropped(self, visit: AssociationInfo, sop_class_uid: str) -> None:
        """An object that is neither a radiograph nor CT was acknowledged and not kept."""

    def closed(self, visit: AssociationInfo, ending: AssociationEnd) -> None:
        """Follows the visit's last `keep`, and comes before a release is confirmed."""

    def rejected(self, rejection: Rejection) -> None: ...
