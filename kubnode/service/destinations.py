"""Where results are delivered: to a peer by C-STORE, or to the results folder of a node with no peers."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection

from kubnode.config import Config
from kubnode.dicom.net.scu import StorageScu, StoreOutcome, StoreResponse
from kubnode.queue.deliveries import Batch, BatchItem
from kubnode.store import audit
from kubnode.store.contacts import record_call
from kubnode.store.database import Store
from kubnode.store.spool import make_durable, make_private_folder


class Destination(Protocol):
    party: str  # its name in the audit trail

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        """Returns a response for each object, in order: stored, refused, or to be retried."""

    def record_contact(self, connection: Connection, error: str | None) -> None:
        """Save how the last delivery went, for the status page and the metrics."""

    def check(self, store: Store) -> None:
        """Called while it is idle: test whether it is reachable, and save the result."""

    def interrupt(self) -> None:
        """Called from another thread at shutdown: end a `deliver` that is in progress."""


class DicomPeer:
    def __init__(self, config: Config, name: str) -> None:
        peer = config.peers[name]
        self.party = audit.party(peer.ae_title, f"{peer.host}:{peer.port}")
        self._name, self._scu = name, StorageScu.for_peer(config, name)

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return self._scu.store([delivery.file for delivery in batch.deliveries])

    def record_contact(self, connection: Connection, error: str | None) -> None:
        record_call(connection, self._name, error)

    def check(self, store: Store) -> None:
        error = self._scu.probe().delivery_error
        with store.engine.begin() as connection:
            self.record_contact(connection, error)

    def interrupt(self) -> None:
        self._scu.interrupt()


class ResultsFolder:
    """It has no connection to record, check or interrupt."""

    party = "the results folder"

    def __init__(self, root: Path) -> None:
        self._root = root

    def deliver(self, batch: Batch) -> list[StoreResponse]:
        return [_copy(delivery, self._root / f"job-{batch.job_id}") for delivery in batch.deliveries]

    def record_contact(self, connection: Connection, error: str | None) -> None:
        pass

    def check(self, store: Store) -> None:
        pass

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
