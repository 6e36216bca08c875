"""Opens the database, brought up to date, together with its spool."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from kubnode.config import ConfigError, NodeSettings
from kubnode.jobs.spool import Spool, make_private_folder
from kubnode.jobs.tables import spools

MIGRATION_LOCK = 0x6B75626E  # any number that all nodes agree on


@dataclass(frozen=True)
class Store:
    engine: Engine
    spool: Spool

    def reading(self) -> Connection:
        """For a `with` block that only reads. It takes no lock, so it holds up no sender."""
        return self.engine.connect().execution_options(reading=True)


@contextmanager
def open_store(settings: NodeSettings) -> Iterator[Store]:
    """Raises ConfigError if the folder or the database cannot be used."""
    key = "node.database" if settings.database else "node.data_dir"
    try:
        make_private_folder(settings.data_dir)
        engine = _connect(settings)
        with engine.begin() as connection:
            _migrate(connection)
            spool = Spool(settings.data_dir / "spool" / connection.execute(select(spools)).scalar_one())
        spool.create()
    except OSError as error:
        raise ConfigError(f"node.data_dir: cannot write to {error.filename}: {error.strerror}") from error
    except DBAPIError as error:
        raise ConfigError(f"{key}: cannot open the database: {describe(error)}") from error
    except CommandError as error:
        raise ConfigError(f"{key}: a newer kubnode made this database; upgrade kubnode") from error
    try:
        yield Store(engine, spool)
    finally:
        engine.dispose()


def describe(error: SQLAlchemyError) -> str:
    """The driver's first line. The later ones may quote a row, and so a patient."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes ON CONFLICT, which each dialect has under a class of its own."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _connect(settings: NodeSettings) -> Engine:
    if settings.database is None:
        return _connect_sqlite(settings.data_dir / "kubnode.sqlite")
    try:
        url = make_url(settings.database)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() != "postgresql":
        raise ConfigError("node.database: write it as postgresql+psycopg://USER:PASSWORD@HOST/NAME")
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    try:
        return create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except ImportError as error:
        raise ConfigError("node.database: Postgres needs its driver; install kubnode[postgres]") from error


def _connect_sqlite(path: Path) -> Engine:
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its journal the same mode
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def take_the_write_lock(connection: Connection) -> None:
        # SQLite has no row locks, and a transaction that reads first cannot wait for the lock later.
        reading = connection.get_execution_options().get("reading")
        connection.exec_driver_sql("BEGIN" if reading else "BEGIN IMMEDIATE")

    return engine


def _migrate(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    config = AlembicConfig(attributes={"connection": connection})
    config.set_main_option("script_location", "kubnode.jobs:migrations")
    command.upgrade(config, "head")
