"""Opens the database, brought up to date, together with its spool."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError

from kubnode.config import ConfigError, NodeSettings
from kubnode.store.commits import Commits
from kubnode.store.spool import Spool, make_private_folder
from kubnode.store.tables import spools

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite


REVISION = "3"  # the latest migration
MIGRATION_LOCK = 0x6B75626E  # any number that all nodes agree on
OLDEST_SQLITE = (3, 35)  # the first with RETURNING
SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
    "temp_store=MEMORY",  # or a statement's journal would put rows in the system's temp folder
)
# Without these, a server that vanishes holds each thread for the quarter of an hour that TCP allows.
POSTGRES_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}


class DatabaseUnavailable(ConfigError):
    """The database is unavailable, probably only for a moment."""


@dataclass(frozen=True)
class Store:
    engine: Engine
    spool: Spool
    commits: Commits

    def reading(self) -> Connection:
        """For a `with` block that only reads. It takes no lock, so it delays no sender."""
        return _reading(self.engine)


@contextmanager
def open_store(settings: NodeSettings) -> Iterator[Store]:
    """Raises ConfigError if the folder or the database cannot be used."""
    try:
        make_private_folder(settings.data_dir)
        engine = _connect(settings)
        if not _is_up_to_date(engine):
            _migrate(engine, _key(settings))
        with _reading(engine) as connection:
            spool = Spool(settings.data_dir / "spool" / connection.execute(select(spools)).scalar_one())
        spool.create()
    except OSError as error:
        raise ConfigError(f"node.data_dir: cannot write to {error.filename}: {error.strerror}") from error
    except DBAPIError as error:
        raise unusable(settings, error) from error
    try:
        yield Store(engine, spool, Commits(engine))
    finally:
        engine.dispose()


def describe(error: SQLAlchemyError) -> str:
    """The driver's first line. The later ones may quote a row, and so a patient."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def unusable(settings: NodeSettings, error: DBAPIError) -> ConfigError:
    error_class = DatabaseUnavailable if _is_temporary(error) else ConfigError
    return error_class(f"{_key(settings)}: cannot open the database: {describe(error)}")


def _key(settings: NodeSettings) -> str:
    return "node.database" if settings.database else "node.data_dir"


def _is_temporary(error: DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):
        return "locked" in str(error.orig)
    # FATAL means that the login was refused, unless the server is starting up or shutting down.
    refused = "FATAL" in str(error.orig) and "database system" not in str(error.orig)
    return isinstance(error, OperationalError) and not refused


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes ON CONFLICT, which each dialect has under a class of its own."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def _reading(engine: Engine) -> Connection:
    return engine.connect().execution_options(begin="BEGIN")


def _connect(settings: NodeSettings) -> Engine:
    if settings.database is None:
        return _connect_sqlite(settings.data_dir / "kubnode.sqlite")
    try:
        url = make_url(settings.database)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() != "postgresql":
        raise ConfigError("node.database: write it as postgresql+psycopg://USER:PASSWORD@HOST/NAME")
    url = url.set(drivername="postgresql+psycopg", query={**POSTGRES_TIMEOUTS, **url.query})
    try:
        engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except ImportError as error:
        raise ConfigError("node.database: Postgres needs its driver; install kubnode[postgres]") from error

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        # A machine that freezes or vanishes inside a transaction must not hold its locks for ever.
        connection.execute("SET idle_in_transaction_session_timeout = '30s'")
        connection.commit()

    return engine


def _connect_sqlite(path: Path) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
        raise ConfigError(
            f"node.database: this Python has SQLite {found}, and kubnode needs {needed} or later. "
            "Install kubnode on a Python with a newer SQLite, use the container image, "
            "or set node.database to a Postgres database."
        )
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its journal the same mode
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        for pragma in SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def take_the_write_lock(connection: Connection) -> None:
        # SQLite has no row locks, and a transaction that reads first cannot wait for the lock later.
        if statement := connection.get_execution_options().get("begin", "BEGIN IMMEDIATE"):
            connection.exec_driver_sql(statement)

    return engine


def _is_up_to_date(engine: Engine) -> bool:
    with _reading(engine) as connection:
        has_tables = inspect(connection).has_table("alembic_version")
        return has_tables and connection.scalar(text("SELECT version_num FROM alembic_version")) == REVISION


def _migrate(engine: Engine, key: str) -> None:
    # Imported only now: Alembic would be half of a short command's time.
    from alembic import command
    from alembic.config import Config as AlembicConfig
    from alembic.util import CommandError

    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", "kubnode.store:migrations")
        try:
            command.upgrade(config, REVISION)
        except CommandError as error:
            raise ConfigError(f"{key}: a newer kubnode made this database; upgrade kubnode") from error


@contextmanager
def open_store_for_command(settings: NodeSettings) -> Iterator[Store]:
    """As `open_store`, but it leaves nothing in data_dir that the node's own user could not open."""
    with ExitStack() as stack:
        if not has_served(settings):
            settings = settings.model_copy(
                update={"data_dir": Path(stack.enter_context(TemporaryDirectory()))}
            )
        store = stack.enter_context(open_store(settings))
        if os.geteuid() == 0:
            owner = store.spool.root.parent.stat()
            for path in (store.spool.root, *store.spool.root.iterdir()):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        yield store


def has_served(settings: NodeSettings) -> bool:
    """Whether a node has used data_dir. True if it is unreadable, so that opening it gives the error."""
    try:
        (settings.data_dir / "spool").stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True
