"""The tables. Times are seconds since 1970 by the database's clock, which every machine shares."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    SENT = "sent"
    REFUSED = "refused"
    CANCELLED = "cancelled"


UNSENT = (DeliveryState.PENDING, DeliveryState.SENDING)
SENT_OR_ON_ITS_WAY = (*UNSENT, DeliveryState.SENT)


class Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


def _id() -> Column[int]:
    # SQLite numbers rows itself only in a column of type INTEGER, which has 64 bits there.
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _claimable() -> list[Column[Any]]:
    """The columns that `leases` works on."""
    return [
        Column("state", Text, nullable=False),
        Column("due_at", Double, nullable=False, default=Now()),
        Column("failures", Integer, nullable=False, default=0),
        Column("lease_token", Text),
        Column("lease_until", Double),
        Column("reason", Text),
        Column("created_at", Double, nullable=False, default=Now()),
        Column("finished_at", Double),
    ]


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# One row: the folder of the spool that is this database's, so that it never sweeps another's files.
spools = Table("spools", metadata, Column("name", Text, primary_key=True))

instances = Table(
    "instances",
    metadata,
    _id(),
    Column("received_at", Double, nullable=False, default=Now()),
    Column("peer", Text),  # None on a node with no peers
    Column("calling_ae", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("file", Text, index=True),  # its name in the spool, until retention
    Column("size_bytes", BigInteger, nullable=False),
    Column("sop_class_uid", Text, nullable=False),
    Column("sop_instance_uid", Text, index=True),
    Column("series_uid", Text, index=True),
    Column("study_uid", Text, index=True),
)

jobs = Table(
    "jobs",
    metadata,
    _id(),
    *_claimable(),
    Column("priority", Integer, nullable=False, default=0),  # the lowest goes first
    Column("peer", Text),  # the sender
    Column("routes", JSON, nullable=False),  # fixed on arrival, so new settings send nothing old
    Column("modality", Text),
    Column("study_uid", Text, index=True),
    Column("patient_id", Text, index=True),
    Column("patient_name", Text),
    Column("accession_number", Text, index=True),
    Column("folder", Text, index=True),  # of the attempt that was committed, in the spool
    Column("outcome", Text),
    Column("summary", JSON(none_as_null=True)),  # its entry of findings.json
    Column("purged_at", Double),
    Index(None, "state", "priority", "due_at"),
    Index(None, "purged_at", "finished_at"),
    Index(None, "created_at"),
)

job_instances = Table(
    "job_instances",
    metadata,
    Column("job_id", BigInteger, ForeignKey("jobs.id"), primary_key=True),
    Column("instance_id", BigInteger, ForeignKey("instances.id"), primary_key=True, index=True),
)

_LIVE = text("state IN ('pending', 'sending', 'sent')")

deliveries = Table(
    "deliveries",
    metadata,
    _id(),
    *_claimable(),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("peer", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("result_key", Text, nullable=False, index=True),  # a digest, so it may outlive retention
    Column("sop_instance_uid", Text, nullable=False),  # the result's own
    Index(None, "state", "peer", "due_at"),
    Index(None, "result_key", "peer", "kind", unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE),
)

events = Table(
    "events",
    metadata,
    _id(),
    Column("at", Double, nullable=False, default=Now()),
    Column("job_id", BigInteger, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("delivery_id", BigInteger, ForeignKey("deliveries.id")),  # None for the job's own
    Column("state", Text, nullable=False),  # the one that it entered
    Column("reason", Text),
)
