"""`Ingest`: the interface through which C-STORE, STOW-RS and retrievals hand instances to the node."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Protocol


class Ingest(Protocol):
    """Each association calls it from its own thread. An OSError for an image gives A700, "try later"."""

    def opened(self, association: AssociationInfo) -> None: ...

    def check_free_space(self) -> None:
        """Raises OSError. Called before an image's first byte is written, and again as it grows."""

    def new_path(self) -> Path: ...

    def store(self, instance: ReceivedInstance) -> None:
        """Make it durable. Success is sent after this returns. OSError or BadObject deletes the file."""

    def dropped(self, association: AssociationInfo, sop_class_uid: str) -> None:
        """An object that is neither a radiograph nor CT was acknowledged and not kept."""

    def closed(self, association: AssociationInfo, end: AssociationEnd) -> None:
        """Called after the association's last `store`, and before a release is confirmed."""

    def rejected(self, rejection: Rejection) -> None: ...


@dataclass(frozen=True)
class Caller:
    peer: str | None  # None on a node with no peers
    ae_title: str
    address: str


@dataclass(frozen=True)
class AssociationInfo:
    """An association with at least one storage context."""

    id: str
    caller: Caller


@dataclass(frozen=True)
class ReceivedInstance:
    file: Path
    association: AssociationInfo
    sop_class_uid: str
    sop_instance_uid: str
    retrieval: int | None = None  # the number of the request that brought it, if that may be the node's
    move_originator: str = ""  # the AE title whose C-MOVE brought it, if the sender says

    @property
    def caller(self) -> Caller:
        return self.association.caller


class AssociationEnd(StrEnum):
    RELEASED = "released"
    ABORTED = "aborted"
    REFUSED = "refused"  # an object was refused, however the association then ended; or no slot was free


@dataclass(frozen=True)
class Rejection:
    """The titles are printable, and empty if the caller did not get as far as giving them."""

    calling_ae: str
    called_ae: str
    address: str
    reason: str
    is_certified: bool = False  # it called over TLS, with a certificate that we trust
    by_settings: bool = False  # other settings would have admitted it


class BadObject(Exception):
    """The object is refused permanently: sending it again would not help."""
