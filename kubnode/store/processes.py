"""The processes that serve from one database. Each writes a heartbeat every few seconds."""

from __future__ import annotations

import os
import socket
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, delete, select

from kubnode import __version__
from kubnode.config import ConfigError
from kubnode.store.database import Store, upsert
from kubnode.store.tables import Now, processes

SILENCE_S = 20.0  # a process with no heartbeat for this long counts as dead
LISTED_S = 3600.0  # how long a dead process keeps its row

ALIVE = select(processes).where(processes.c.seen_at > Now() - SILENCE_S)


@dataclass(frozen=True)
class Process:
    roles: list[str]
    spool_mark: str
    address: str | None = None  # on which it listens
    id: str = field(default_factory=lambda: uuid4().hex)
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    version: str = __version__


def register(store: Store, process: Process) -> None:
    """Call it after binding the port. Raises ConfigError if the others work on another spool."""
    with store.engine.begin() as connection:
        gone = processes.c.seen_at < Now() - LISTED_S
        if process.address:  # whoever held this port before has ended
            gone |= (processes.c.host == process.host) & (processes.c.address == process.address)
        connection.execute(delete(processes).where(gone))
        for other in connection.execute(ALIVE.where(processes.c.spool_mark.not_in(["", process.spool_mark]))):
            if process.spool_mark:
                raise ConfigError(
                    f"node.data_dir: the node on {other.host} uses this database with another folder; "
                    "all roles must share one data_dir"
                )


def report(store: Store, process: Process, **status: Any) -> None:
    """`status` is its models, device and faults."""
    with store.engine.begin() as connection:
        row = upsert(connection, processes).values(asdict(process) | status)
        connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=status | {"seen_at": Now()}))


def served_models(connection: Connection) -> set[tuple[str, float]]:
    """The digest and threshold of each model that every worker has loaded."""
    loaded = [
        {(model.get("digest"), model["threshold"]) for model in process.models.values()}
        for process in connection.execute(ALIVE)
        if "worker" in process.roles
    ]
    return set.intersection(*loaded) if loaded else set()


def has_receiver(connection: Connection, *where: ColumnElement[bool]) -> bool:
    return connection.scalar(ALIVE.where(processes.c.address.is_not(None), *where).limit(1)) is not None


def has_other_receiver(store: Store, process_id: str) -> bool:
    with store.reading() as connection:
        return has_receiver(connection, processes.c.id != process_id)


def leave(store: Store, process: Process) -> None:
    with store.engine.begin() as connection:
        connection.execute(delete(processes).where(processes.c.id == process.id))
