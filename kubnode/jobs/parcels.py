"""A parcel is the results of one job that are due at one peer. They travel together."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from kubnode.jobs.leases import DELIVERIES, Lease
from kubnode.jobs.spool import result_file
from kubnode.jobs.store import Store
from kubnode.jobs.tables import UNSENT, deliveries, jobs


@dataclass(frozen=True)
class Delivery:
    id: int
    kind: str
    sop_instance_uid: str
    failures: int
    file: Path


@dataclass(frozen=True)
class Parcel:
    lease: Lease
    job_id: int
    deliveries: tuple[Delivery, ...]


def claim_parcel(store: Store, peer: str) -> Parcel | None:
    with store.engine.begin() as connection:
        if (lease := DELIVERIES.claim(connection, deliveries.c.peer == peer)) is None:
            return None
        job_id = lease.rows[0]["job_id"]
        name = connection.execute(select(jobs.c.folder).where(jobs.c.id == job_id)).scalar_one()
    folder = store.spool.attempts / name
    due = [
        Delivery(
            row["id"], row["kind"], row["sop_instance_uid"], row["failures"], result_file(folder, row["kind"])
        )
        for row in lease.rows
    ]
    return Parcel(lease, job_id, tuple(due))


def peers_awaited(store: Store) -> set[str]:
    """The peers that have results waiting for them."""
    with store.engine.begin() as connection:
        return set(
            connection.scalars(select(deliveries.c.peer).where(deliveries.c.state.in_(UNSENT)).distinct())
        )
