"""Results that are possibly misfiled, priors that wait to be compared, and a CT job's chosen stacks."""

import time
from secrets import token_hex
from typing import Any

import sqlalchemy as sa
from alembic import op

from kubnode.store.search_text import search_text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_search()
    _add_users()
    _add_backfills()
    _add_feed()
    _add_comparisons()
    op.add_column("jobs", sa.Column("skip_reason", sa.Text))
    op.add_column("jobs", sa.Column("slice_digests", sa.Text))
    op.add_column("jobs", sa.Column("stacks", sa.JSON(none_as_null=True)))
    op.add_column("contacts", sa.Column("endpoint", sa.Text))
    for name in ("down_since", "next_try_at"):
        op.add_column("contacts", sa.Column(name, sa.Double))
    for name in ("is_certified", "by_settings"):
        op.add_column("rejections", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("deliveries", sa.Column("refiled_by", sa.BigInteger))
    op.add_column("deliveries", sa.Column("kept_at", sa.Double))
    op.add_column("deliveries", sa.Column("note_id", sa.BigInteger))
    op.add_column("deliveries", sa.Column("checked_at", sa.Double))
    op.create_index("ix_jobs_pixels_digest_id", "jobs", ["pixels_digest", "id"])
    some = sa.text("refiled_by IS NOT NULL")
    op.create_index(
        "ix_deliveries_refiled_by", "deliveries", ["refiled_by"], sqlite_where=some, postgresql_where=some
    )
    copy = (
        "FROM jobs AS own JOIN jobs AS later ON later.pixels_digest = own.pixels_digest "
        "WHERE own.id = deliveries.job_id AND later.id > own.id AND later.filing <> own.filing"
    )
    op.execute(
        f"UPDATE deliveries SET refiled_by = (SELECT min(later.id) {copy}) "
        f"WHERE replaced_by IS NULL AND EXISTS (SELECT 1 {copy})"
    )


def _add_search() -> None:
    for name in ("study_date", "study_description", "search_text", "description_text"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    op.add_column("jobs", sa.Column("backfill_id", sa.BigInteger))
    connection = op.get_bind()
    kept = "SELECT id, patient_name, patient_id, accession_number FROM jobs WHERE purged_at IS NULL"
    if rows := [{"id": row[0], "text": search_text(*row[1:])} for row in connection.execute(sa.text(kept))]:
        connection.execute(sa.text("UPDATE jobs SET search_text = :text WHERE id = :id"), rows)
    for columns in ("backfill_id", "study_date id", "description_text id", "id search_text description_text"):
        op.create_index(f"ix_jobs_{columns.replace(' ', '_')}", "jobs", columns.split())
    op.create_index("ix_audit_action_at", "audit", ["action", "at"])


def _add_backfills() -> None:
    number = sa.BigInteger().with_variant(sa.Integer, "sqlite")

    def table(name: str, *columns: sa.Column[Any]) -> None:
        created_at = sa.Column("created_at", sa.Double, nullable=False)
        key = sa.PrimaryKeyConstraint("id", name=f"pk_{name}")
        op.create_table(name, sa.Column("id", number), created_at, *columns, key)

    def flag(name: str) -> sa.Column[bool]:
        return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())

    def parent(table: str, name: str, target: str, nullable: bool = False) -> sa.Column[int]:
        return sa.Column(
            name, sa.BigInteger, sa.ForeignKey(target, name=f"fk_{table}_{name}"), nullable=nullable
        )

    table(
        "backfills",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "peer", "state")),
        *(sa.Column(name, sa.Text) for name in ("first_day", "last_day", "description", "hours", "reason")),
        sa.Column("modalities", sa.JSON, nullable=False),
        flag("send"),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("stopped_at", sa.Double),
    )
    table(
        "backfill_studies",
        parent("backfill_studies", "backfill_id", "backfills.id"),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("lease_token", "reason", "study_uid", "study_date")),
        *(sa.Column(name, sa.Text) for name in ("study_description", "accession_number")),
        *(sa.Column(name, sa.Double) for name in ("lease_until", "finished_at", "fetched_at", "purged_at")),
        sa.Column("same_as", sa.BigInteger),
    )
    table(
        "retrievals",
        parent("retrievals", "backfill_study_id", "backfill_studies.id", nullable=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("series_digest", "peer")),
        sa.Column("number", sa.Integer),
        sa.Column("listed", sa.Text),
        sa.Column("names_originator", sa.Boolean),
        flag("is_move"),
        flag("is_complete"),
    )
    op.add_column("jobs", sa.Column("backfill_study_id", sa.BigInteger))
    op.add_column("studies", sa.Column("backfill_study_id", sa.BigInteger))
    op.add_column("instances", sa.Column("retrieval_id", sa.BigInteger))
    op.create_index("ix_backfills_name", "backfills", ["name"], unique=True)
    for name, indexes in {
        "jobs": ["backfill_study_id"],
        "studies": ["backfill_study_id"],
        "instances": ["retrieval_id"],
        "backfill_studies": ["study_uid", "same_as", "state backfill_id id", "backfill_id purged_at"],
        "retrievals": ["backfill_study_id", "series_digest", "number", "peer names_originator"],
    }.items():
        for columns in indexes:
            op.create_index(f"ix_{name}_{columns.replace(' ', '_')}", name, columns.split())


def _add_comparisons() -> None:
    op.create_table(
        "prior_searches",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("job_id", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("state", "peer")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created_at", "due_at")),
        sa.Column("failures", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("lease_until", "finished_at")),
        *(sa.Column(name, sa.Text) for name in ("lease_token", "reason", "prior_key")),
        *(sa.Column(name, sa.Text) for name in ("prior_image", "prior_pixels", "prior_filing")),
        *(sa.Column(name, sa.BigInteger) for name in ("comparison_id", "prior_job")),
        sa.Column("tried", sa.JSON, nullable=False),
        sa.Column("priors", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id", name="pk_prior_searches"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_prior_searches_job_id"),
    )
    for columns in ("job_id", "comparison_id", "prior_job", "prior_image", "prior_pixels", "state due_at"):
        op.create_index(f"ix_prior_searches_{columns.replace(' ', '_')}", "prior_searches", columns.split())
    for name in ("study_time", "issuer", "birth_date"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    for table, name in (("jobs", "compares"), ("instances", "search_id"), ("retrievals", "search_id")):
        op.add_column(table, sa.Column(name, sa.BigInteger))
        op.create_index(f"ix_{table}_{name}", table, [name])


def _add_feed() -> None:
    op.create_table(
        "feed",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("job_id", sa.BigInteger, nullable=False),
        sa.Column("result_key", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_feed"),
    )
    op.create_index("ix_feed_job_id", "feed", ["job_id"])


def _add_users() -> None:
    """The shared password becomes that of the user `admin`. Its sessions name nobody, so they end."""
    users = op.create_table(
        "users",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("password_hash", sa.Text),
        sa.Column("csrf_key", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
        sa.ForeignKeyConstraint(["user_name"], ["users.name"], name="fk_sessions_user_name"),
    )
    if shared := op.get_bind().scalar(sa.text("SELECT value FROM secrets WHERE name = 'console password'")):
        admin = {"name": "admin", "role": "admin", "password_hash": shared}
        op.bulk_insert(users, [admin | {"csrf_key": token_hex(16), "created_at": time.time()}])
    op.execute("DELETE FROM secrets WHERE name = 'console password' OR name LIKE 'console session %'")
