"""From 0.2.0: users, search, backfills, comparisons, reviews, the feed, and possibly misfiled results."""

import time
from secrets import token_hex
from typing import Any

import sqlalchemy as sa
from alembic import op

from kubnode.store.cases import PSEUDONYM_KEY, cases_of_old_jobs

# Imported on purpose: the stored text must have the form in which today's code searches it.
# A change to that form needs a new migration, which rewrites every row.
from kubnode.store.search_text import search_text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_job_inputs()
    _add_peer_status()
    _add_misfiled_results()
    _add_users()
    _add_search()
    _add_backfills()
    _add_comparisons()
    _add_feed()
    _add_reviews()
    _add_early_analysis()


def _add_job_inputs() -> None:
    _add_columns("jobs", *_optional(sa.Text, "skip_reason", "slice_digests"))
    _add_columns("jobs", *_optional(sa.JSON(none_as_null=True), "stacks"))


def _add_early_analysis() -> None:
    _add_columns("instances", *_optional(sa.Text, "association"))
    _add_columns("studies", *_flags("in_parts"), *_optional(sa.Text, "worker"))
    _add_columns("studies", *_optional(sa.Double, "worker_until"))


def _add_peer_status() -> None:
    _add_columns("contacts", *_optional(sa.Text, "endpoint"))
    _add_columns("contacts", *_optional(sa.Double, "down_since", "next_try_at"))
    _add_columns("rejections", *_flags("is_certified", "by_settings"))


def _add_misfiled_results() -> None:
    """A result is possibly misfiled if the same pixels came later under another patient or study."""
    _add_columns("deliveries", *_optional(sa.BigInteger, "refiled_by", "note_id"))
    _add_columns("deliveries", *_optional(sa.Double, "kept_at", "checked_at"))
    _add_indexes("jobs", "pixels_digest id")
    refiled = sa.text("refiled_by IS NOT NULL")
    op.create_index(
        "ix_deliveries_refiled_by",
        "deliveries",
        ["refiled_by"],
        sqlite_where=refiled,
        postgresql_where=refiled,
    )
    copies = (
        "FROM jobs AS own JOIN jobs AS later ON later.pixels_digest = own.pixels_digest "
        "WHERE own.id = deliveries.job_id AND later.id > own.id AND later.filing <> own.filing"
    )
    op.execute(
        f"UPDATE deliveries SET refiled_by = (SELECT min(later.id) {copies}) "
        f"WHERE replaced_by IS NULL AND EXISTS (SELECT 1 {copies})"
    )


def _add_users() -> None:
    """The shared password becomes that of the user `admin`. Its sessions have no user, so they end."""
    users = op.create_table(
        "users",
        *_required(sa.Text, "name", "role", "csrf_key"),
        *_optional(sa.Text, "password_hash"),
        *_required(sa.Double, "created_at"),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
    )
    op.create_table(
        "sessions",
        *_required(sa.Text, "digest", "user_name"),
        *_required(sa.Double, "ends_at"),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
        _foreign_key("sessions", "user_name", "users.name"),
    )
    if shared := op.get_bind().scalar(sa.text("SELECT value FROM secrets WHERE name = 'console password'")):
        admin = {"name": "admin", "role": "admin", "password_hash": shared}
        op.bulk_insert(users, [admin | {"csrf_key": token_hex(16), "created_at": time.time()}])
    op.execute("DELETE FROM secrets WHERE name = 'console password' OR name LIKE 'console session %'")


def _add_search() -> None:
    _add_columns("jobs", *_optional(sa.Text, "study_date", "study_description"))
    _add_columns("jobs", *_optional(sa.Text, "search_text", "description_text"))
    connection = op.get_bind()
    kept = "SELECT id, patient_name, patient_id, accession_number FROM jobs WHERE purged_at IS NULL"
    if rows := [{"id": row[0], "text": search_text(*row[1:])} for row in connection.execute(sa.text(kept))]:
        connection.execute(sa.text("UPDATE jobs SET search_text = :text WHERE id = :id"), rows)
    _add_indexes("jobs", "study_date id", "description_text id", "id search_text description_text")
    _add_indexes("audit", "action at")


def _add_backfills() -> None:
    _create_numbered_table(
        "backfills",
        *_required(sa.Text, "name", "peer", "state"),
        *_optional(sa.Text, "first_day", "last_day", "description", "hours", "reason"),
        *_required(sa.JSON, "modalities"),
        *_flags("send"),
        *_required(sa.Double, "created_at", "due_at"),
        *_optional(sa.Double, "stopped_at"),
    )
    op.create_index("ix_backfills_name", "backfills", ["name"], unique=True)

    _create_numbered_table(
        "backfill_studies",
        *_claimable(),
        *_required(sa.BigInteger, "backfill_id"),
        *_optional(sa.Text, "study_uid", "study_date", "study_description", "accession_number"),
        *_optional(sa.Double, "fetched_at", "purged_at"),
        *_optional(sa.BigInteger, "same_as"),
        _foreign_key("backfill_studies", "backfill_id", "backfills.id"),
    )
    _add_indexes("backfill_studies", "study_uid", "same_as", "state backfill_id id", "backfill_id purged_at")

    _create_numbered_table(
        "retrievals",
        *_required(sa.Double, "created_at"),
        *_optional(sa.BigInteger, "backfill_study_id"),
        *_required(sa.Text, "series_digest", "peer"),
        *_optional(sa.Integer, "number"),
        *_optional(sa.Text, "listed"),
        *_optional(sa.Boolean, "names_originator"),
        *_flags("is_move", "is_complete"),
        _foreign_key("retrievals", "backfill_study_id", "backfill_studies.id"),
    )
    _add_indexes("retrievals", "backfill_study_id", "series_digest", "number", "peer names_originator")

    _add_reference("jobs", "backfill_id")
    _add_reference("jobs", "backfill_study_id")
    _add_reference("studies", "backfill_study_id")
    _add_reference("instances", "retrieval_id")


def _add_comparisons() -> None:
    _create_numbered_table(
        "prior_searches",
        *_claimable(),
        *_required(sa.BigInteger, "job_id"),
        *_required(sa.Text, "peer"),
        *_required(sa.JSON, "tried"),
        *_optional(sa.JSON(none_as_null=True), "priors"),
        *_optional(sa.BigInteger, "comparison_id", "prior_job"),
        *_optional(sa.Text, "prior_key", "prior_image", "prior_pixels", "prior_filing"),
        _foreign_key("prior_searches", "job_id", "jobs.id"),
    )
    _add_indexes("prior_searches", "job_id", "comparison_id", "state due_at")
    _add_indexes("prior_searches", "prior_job", "prior_image", "prior_pixels")

    _add_columns("jobs", *_optional(sa.Text, "study_time", "issuer", "birth_date"))
    _add_reference("jobs", "compares")
    _add_reference("instances", "search_id")
    _add_reference("retrievals", "search_id")


def _add_feed() -> None:
    _create_numbered_table("feed", *_required(sa.BigInteger, "job_id"), *_optional(sa.Text, "result_key"))
    _add_indexes("feed", "job_id")


def _add_reviews() -> None:
    """Each result that is still kept becomes a case. A verdict from 0.2.0 stays in its job's row."""
    cases = op.create_table(
        "cases",
        sa.Column("job_id", sa.BigInteger, autoincrement=False),
        *_required(sa.Text, "result_key", "modality", "outcome", "model", "model_digest", "month", "image"),
        *_required(sa.Double, "threshold", "position"),
        *_optional(sa.Text, "station", "patient", "exact_id", "queue", "cleared_from"),
        *_optional(sa.Integer, "day", "ct_days"),
        *_optional(sa.BigInteger, "ct_job_id"),
        *_optional(sa.Double, "purged_at"),
        *(
            sa.Column(name, sa.Integer, nullable=False, server_default="0")
            for name in ("readings", "ct_conflicts")
        ),
        *_flags("is_offered", "is_sampled", "is_replaced", "is_corrected", "has_old_verdict"),
        *_required(sa.JSON, "findings"),
        *_optional(sa.JSON(none_as_null=True), "source"),
        sa.PrimaryKeyConstraint("job_id", name="pk_cases"),
        _foreign_key("cases", "job_id", "jobs.id"),
    )
    _add_indexes("cases", "ct_job_id", "purged_at", "patient modality day", "exact_id", "image", "readings")
    for name, order in (("queue", "position"), ("ct_conflicts", "ct_conflicts position ct_days")):
        columns = f"queue is_offered {order} job_id readings cleared_from modality model_digest"
        op.create_index(f"ix_cases_{name}", "cases", columns.split())

    _create_numbered_table(
        "reviews",
        *_required(sa.BigInteger, "job_id"),
        *_required(sa.Text, "reader", "conclusion"),
        *_required(sa.JSON, "verdicts", "missed"),
        *_optional(sa.Text, "note"),
        *_required(sa.Double, "saved_at"),
        _foreign_key("reviews", "job_id", "cases.job_id"),
    )
    op.create_index("ix_reviews_job_id_reader", "reviews", ["job_id", "reader"], unique=True)

    _create_numbered_table(
        "reservations",
        *_required(sa.BigInteger, "job_id"),
        *_required(sa.Text, "reader"),
        *_required(sa.Double, "ends_at"),
    )
    _add_indexes("reservations", "job_id")

    _create_numbered_table(
        "case_fetches", *_claimable(), *_required(sa.BigInteger, "job_id"), *_required(sa.Text, "peer")
    )
    op.create_index("ix_case_fetches_job_id", "case_fetches", ["job_id"], unique=True)
    _add_indexes("case_fetches", "state due_at")

    _add_columns("jobs", *_optional(sa.Text, "station"))
    _add_reference("instances", "fetch_id")
    _add_reference("retrievals", "fetch_id")

    connection, key = op.get_bind(), token_hex(32)
    connection.execute(
        sa.text("INSERT INTO secrets VALUES (:name, :key)"), {"name": PSEUDONYM_KEY, "key": key}
    )
    kept = sa.text("SELECT * FROM jobs WHERE state = 'done' AND purged_at IS NULL ORDER BY id")
    if rows := cases_of_old_jobs(connection.execute(kept.columns(summary=sa.JSON)).mappings(), key):
        connection.execute(cases.insert(), rows)


def _create_numbered_table(name: str, *items: sa.schema.SchemaItem) -> None:
    number = sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"))
    op.create_table(name, number, *items, sa.PrimaryKeyConstraint("id", name=f"pk_{name}"))


def _add_columns(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _add_indexes(table: str, *indexes: str) -> None:
    """Each index is its columns' names, with spaces between them."""
    for columns in map(str.split, indexes):
        op.create_index("_".join(["ix", table, *columns]), table, columns)


def _add_reference(table: str, name: str) -> None:
    """An indexed column for the id of another row. SQLite cannot add a foreign key to a table."""
    op.add_column(table, sa.Column(name, sa.BigInteger))
    _add_indexes(table, name)


def _foreign_key(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}")


def _claimable() -> list[sa.Column[Any]]:
    """The columns of a row that is claimed under a lease."""
    return [
        *_required(sa.Text, "state"),
        *_required(sa.Double, "created_at", "due_at"),
        *_required(sa.Integer, "failures"),
        *_optional(sa.Text, "lease_token", "reason"),
        *_optional(sa.Double, "lease_until", "finished_at"),
    ]


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _flags(*names: str) -> list[sa.Column[bool]]:
    return [sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()) for name in names]
