"""Where results are delivered: to a peer by C-STORE, STOW-RS or HL7, or else to the results folder."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Protocol

from kubnode.config import Config
from kubnode.dicom.net.scu import StorageScu, StoreOutcome, StoreResponse
from kubnode.dicom.net.web.sender import StowSender
from kubnode.queue.deliveries import Batch, BatchItem
from kubnode.service.hl7_peer import Hl7Peer
from kubnode.store.database import Store
from kubnode.store.spool import make_durable, make_private_folder


class Destination(Protocol):
    party: str  # its name in the audit trail

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        """Returns a response for each object, in order: stored, refused, or to be retried."""

    def check(self) -> str | None:
        """Called while it is idle. Returns why results would not reach it, if so."""

    def interrupt(self) -> None:
        """Called from another thread at shutdown: end a `deliver` that is in progress."""


def destination_for(config: Config, name: str, store: Store) -> Destination:
    if config.peers[name].hl7:
        return Hl7Peer(config, name, store)
    return WebPeer(config, name) if config.peers[name].url else DicomPeer(config, name)


class DicomPeer:
    def __init__(self, config: Config, name: str) -> None:
        self.party = config.peers[name].in_words
        self._scu = StorageScu.for_peer(config, name)

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return self._scu.store([delivery.file for delivery in batch.deliveries])

    def check(self) -> str | None:
        return self._scu.probe().delivery_error

    def interrupt(self) -> None:
        self._scu.interrupt()


class WebPeer:
    def __init__(self, config: Config, name: str) -> None:
        self.party = config.peers[name].in_words
        self._sender = StowSender(config.peers[name])

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return self._sender.store([delivery.file for delivery in batch.deliveries])

    def check(self) -> str | None:
        return self._sender.probe()

    def interrupt(self) -> None:
        self._sender.interrupt()


class ResultsFolder:
    """It has no connection to check or interrupt."""

    party = "the results folder"

    def __init__(self, root: Path) -> None:
        self._root = root

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return [_copy(delivery, self._root / f"job-{batch.job_id}") for delivery in batch.deliveries]

    def check(self) -> str | None:
        return None

    def interrupt(self) -> None:
        pass


def _copy(delivery: BatchItem, folder: Path) -> StoreResponse:
    """A program that watches the folder never sees a partial .dcm file."""
    target = folder / f"{delivery.kind}-{delivery.sop_instance_uid}.dcm"
    try:
        make_private_folder(folder)
        partial = shutil.copyfile(delivery.file, target.with_suffix(".part"))
        make_durable(partial.replace(target))
    except OSError as error:
        return StoreResponse(StoreOutcome.LATER, f"Cannot write {target}: {error.strerror}.")
    return StoreResponse(StoreOutcome.STORED)
