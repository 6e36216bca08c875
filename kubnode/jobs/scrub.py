"""Takes purged text out of SQLite's files. Postgres keeps its files elsewhere, and tends them itself."""

from __future__ import annotations

from sqlalchemy import Connection, exists, select

from kubnode.jobs.store import Store, upsert
from kubnode.jobs.tables import Now, jobs, secrets

LAST_REWRITE = "rewritten_at"
SMALL_MIB = 20  # such a file is rewritten in a moment
WAIT_S_PER_MIB = 30  # between rewrites of a larger one, since nothing else can write meanwhile
IN_MEMORY_MIB = 256  # a larger one is copied through the system's temp folder
READERS_MS = 1000  # to wait for them, during which no image can be stored


def scrub(store: Store) -> None:
    if store.engine.dialect.name != "sqlite":
        return
    with store.engine.connect().execution_options(begin=None) as connection:
        try:
            _rewrite_if_due(connection, store.spool.free_mib())
        finally:
            _empty_the_journal(connection)


def _empty_the_journal(connection: Connection) -> None:
    """It holds the rows as they were. A long read, such as a backup, puts this off to the next purge."""
    usual_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    try:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={READERS_MS}")
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={usual_ms}")


def _rewrite_if_due(connection: Connection, free_mib: float) -> None:
    """secure_delete zeroes a row, but not the copies left where it lay before its page was split."""
    last = float(connection.scalar(select(secrets.c.value).where(secrets.c.name == LAST_REWRITE)) or 0)
    now, purged_since = connection.execute(select(Now(), exists().where(jobs.c.purged_at >= last))).one()
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    mib = connection.exec_driver_sql(size).scalar_one() / 2**20
    if not purged_since or now < last + (mib - SMALL_MIB) * WAIT_S_PER_MIB or free_mib < 3 * mib:
        return
    try:
        connection.exec_driver_sql(f"PRAGMA temp_store={'MEMORY' if mib <= IN_MEMORY_MIB else 'FILE'}")
        connection.exec_driver_sql("VACUUM")
    finally:
        connection.exec_driver_sql("PRAGMA temp_store=MEMORY")
    done = upsert(connection, secrets).values(name=LAST_REWRITE, value=str(now))
    connection.execute(done.on_conflict_do_update(index_elements=["name"], set_={"value": str(now)}))
