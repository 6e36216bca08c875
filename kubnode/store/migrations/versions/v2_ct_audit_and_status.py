"""CT studies, replaced results, the audit trail, and what the console shows of peers and processes."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INDEXES = {
    "studies": ["study_uid", "patient_id", "accession_number", "due_at"],
    "instances": ["uid_digest", "study_id"],
    "jobs": [
        "study_id",
        "lineage",
        "finished_at",
        "cleared_at finished_at",
        "state id",
        "peer id",
        "silent id",
        "outcome id",
    ],
    "deliveries": ["sop_instance_uid", "finished_at", "peer job_id"],
    "audit": ["at", "job_id"],
}


def _required(kind: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, **options) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _create(table: str, key: str, *columns: sa.Column[Any] | sa.Constraint) -> None:
    op.create_table(table, *columns, sa.PrimaryKeyConstraint(*key.split(), name=f"pk_{table}"))


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def upgrade() -> None:
    _create_tables()
    _add("instances", *_optional(sa.Text, "uid_digest", "description"), *_optional(sa.BigInteger, "study_id"))
    _add(
        "jobs",
        *_optional(sa.Double, "cleared_at"),
        *_optional(sa.BigInteger, "study_id", "replaced_by"),
        *_optional(sa.Text, "objection", "review", "review_note"),
        *_optional(sa.Text, "lineage", "filing", "pixels_digest", "result_key"),
        *_optional(sa.JSON, "objects", "related"),
        *_optional(sa.Integer, "slices"),
        *_required(sa.Integer, "lapses", server_default="0"),
        *_required(sa.Boolean, "silent", server_default=sa.false()),
    )
    _add("deliveries", *_optional(sa.BigInteger, "replaced_by"), *_optional(sa.Double, "removed_at"))
    _add("deliveries", *_required(sa.Boolean, "unanswered", server_default=sa.false()))
    for table, indexes in INDEXES.items():
        for columns in map(str.split, indexes):
            op.create_index("_".join(["ix", table, *columns]), table, columns)
    op.create_index("ix_studies_key", "studies", ["key"], unique=True)
    some = sa.text("replaced_by IS NOT NULL")
    op.create_index(
        "ix_deliveries_replaced_by", "deliveries", ["replaced_by"], sqlite_where=some, postgresql_where=some
    )

    name = "ix_deliveries_result_key_peer_kind"
    live = sa.text("state IN ('pending', 'sending', 'sent') AND replaced_by IS NULL")
    op.drop_index(name, "deliveries")
    op.create_index(
        name,
        "deliveries",
        ["result_key", "peer", "kind"],
        unique=True,
        sqlite_where=live,
        postgresql_where=live,
    )
    _fill_in_old_rows()
    _digest_old_uids()


def _create_tables() -> None:
    _create(
        "studies",
        "id",
        *_required(NUMBER, "id"),
        *_optional(sa.Text, "key", "peer", "study_uid", "patient_id", "accession_number"),
        *_optional(sa.JSON, "request"),
        *_required(sa.Double, "created_at", "last_image_at", "deadline_at"),
        *_optional(sa.Double, "due_at"),
        *_required(sa.Boolean, "interrupted", server_default=sa.false()),
    )
    _create(
        "carriers",
        "association study_id",
        *_required(sa.Text, "association", "process"),
        *_required(sa.BigInteger, "study_id"),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_carriers_study_id"),
    )
    _create(
        "audit",
        "id",
        *_required(NUMBER, "id"),
        *_required(sa.Double, "at"),
        *_required(sa.Text, "action", "party"),
        *_optional(sa.Text, "peer", "detail"),
        *_optional(sa.BigInteger, "job_id"),
    )
    _create(
        "rejections",
        "calling_ae called_ae address",
        *_required(sa.Text, "calling_ae", "called_ae", "address", "reason"),
        *_required(sa.BigInteger, "count"),
        *_required(sa.Double, "first_at", "last_at"),
    )
    _create(
        "contacts",
        "peer",
        *_required(sa.Text, "peer"),
        *_optional(sa.Double, "heard_at", "reached_at", "failed_at"),
        *_optional(sa.Text, "error"),
    )
    _create(
        "processes",
        "id",
        *_required(sa.Text, "id", "host", "version", "spool_mark"),
        *_required(sa.Integer, "pid"),
        *_required(sa.JSON, "roles", "models", "faults"),
        *_optional(sa.Text, "address", "device"),
        *_required(sa.Double, "started_at", "seen_at"),
    )
    _create("secrets", "name", *_required(sa.Text, "name", "value"))


def _fill_in_old_rows() -> None:
    gather = "json_group_object" if op.get_bind().dialect.name == "sqlite" else "json_object_agg"
    theirs = "FROM deliveries WHERE job_id = jobs.id"
    op.execute("UPDATE jobs SET cleared_at = purged_at WHERE purged_at IS NOT NULL")
    op.execute(
        f"UPDATE jobs SET result_key = (SELECT min(result_key) {theirs}), objects = "
        f"(SELECT {gather}(kind, sop_instance_uid) "
        f"FROM (SELECT DISTINCT kind, sop_instance_uid {theirs}) AS made) "
        f"WHERE EXISTS (SELECT 1 {theirs})"
    )
    op.execute(
        "INSERT INTO audit (at, action, party, peer, job_id, detail) "
        "SELECT received_at, 'received', calling_ae || ' at ' || address, peer, job_id, '1 image' "
        "FROM instances JOIN job_instances ON instance_id = instances.id "
        "UNION ALL SELECT finished_at, 'sent', peer, peer, job_id, kind || ' ' || sop_instance_uid "
        "FROM deliveries WHERE state = 'sent' ORDER BY 1"
    )


def _digest_old_uids() -> None:
    connection = op.get_bind()
    known = sa.text("SELECT id, sop_instance_uid FROM instances WHERE sop_instance_uid IS NOT NULL")
    for number, uid in connection.execute(known).all():
        digest = hashlib.sha256(json.dumps([uid]).encode()).hexdigest()[:32]
        connection.execute(
            sa.text("UPDATE instances SET uid_digest = :digest WHERE id = :id"),
            {"digest": digest, "id": number},
        )
    op.execute(
        "UPDATE jobs SET lineage = (SELECT min(uid_digest) "
        "FROM instances JOIN job_instances ON instance_id = instances.id WHERE job_id = jobs.id)"
    )
