"""Results that are possibly misfiled, priors that wait to be compared, and a CT job's chosen stacks."""

import sqlalchemy as sa
from alembic import op

from kubnode.store.search_text import search_text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_search()
    op.add_column("jobs", sa.Column("skip_reason", sa.Text))
    op.add_column("jobs", sa.Column("stacks", sa.JSON(none_as_null=True)))
    op.add_column("contacts", sa.Column("endpoint", sa.Text))
    for name in ("down_since", "next_try_at"):
        op.add_column("contacts", sa.Column(name, sa.Double))
    for name in ("is_certified", "by_settings"):
        op.add_column("rejections", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("deliveries", sa.Column("refiled_by", sa.BigInteger))
    op.add_column("deliveries", sa.Column("kept_at", sa.Double))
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
