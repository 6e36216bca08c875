"""The first tables."""

from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

INDEXES = {
    "instances": ["file", "sop_instance_uid", "series_uid", "study_uid"],
    "jobs": [
        "study_uid",
        "patient_id",
        "accession_number",
        "folder",
        "created_at",
        "state priority due_at",
        "purged_at finished_at",
    ],
    "job_instances": ["instance_id"],
    "deliveries": ["job_id", "result_key", "state peer due_at"],
    "events": ["job_id"],
}


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _reference(table: str, name: str, target: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, sa.BigInteger, sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{name}"), **options)


def _create(table: str, *columns: sa.Column[Any]) -> None:
    number = sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"))
    op.create_table(table, number, *columns, sa.PrimaryKeyConstraint("id", name=f"pk_{table}"))


def _work() -> list[sa.Column[Any]]:
    return [
        *_required(sa.Text, "state"),
        *_required(sa.Double, "due_at", "created_at"),
        *_required(sa.Integer, "failures"),
        *_optional(sa.Text, "lease_token", "reason"),
        *_optional(sa.Double, "lease_until", "finished_at"),
    ]


def upgrade() -> None:
    spools = op.create_table(
        "spools", sa.Column("name", sa.Text), sa.PrimaryKeyConstraint("name", name="pk_spools")
    )
    op.bulk_insert(spools, [{"name": uuid4().hex[:12]}])
    _create(
        "instances",
        *_required(sa.Double, "received_at"),
        *_required(sa.Text, "calling_ae", "address", "sop_class_uid"),
        *_required(sa.BigInteger, "size_bytes"),
        *_optional(sa.Text, "peer", "file", "sop_instance_uid", "series_uid", "study_uid"),
    )
    _create(
        "jobs",
        *_work(),
        *_required(sa.Integer, "priority"),
        *_required(sa.JSON, "routes"),
        *_optional(sa.Text, "peer", "modality", "study_uid", "patient_id", "patient_name"),
        *_optional(sa.Text, "accession_number", "folder", "outcome"),
        *_optional(sa.JSON, "summary"),
        *_optional(sa.Double, "purged_at"),
    )
    op.create_table(
        "job_instances",
        _reference("job_instances", "job_id", "jobs"),
        _reference("job_instances", "instance_id", "instances"),
        sa.PrimaryKeyConstraint("job_id", "instance_id", name="pk_job_instances"),
    )
    _create(
        "deliveries",
        *_work(),
        _reference("deliveries", "job_id", "jobs", nullable=False),
        *_required(sa.Text, "peer", "kind", "result_key", "sop_instance_uid"),
    )
    _create(
        "events",
        *_required(sa.Double, "at"),
        _reference("events", "job_id", "jobs", nullable=False),
        _reference("events", "delivery_id", "deliveries"),
        *_required(sa.Text, "state"),
        *_optional(sa.Text, "reason"),
    )
    for table, indexes in INDEXES.items():
        for columns in map(str.split, indexes):
            op.create_index("_".join(["ix", table, *columns]), table, columns)
    live = sa.text("state IN ('pending', 'sending', 'sent')")
    op.create_index(
        "ix_deliveries_result_key_peer_kind",
        "deliveries",
        ["result_key", "peer", "kind"],
        unique=True,
        sqlite_where=live,
        postgresql_where=live,
    )
