"""The two databases, each with its way of going away for a while."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.postgres import postgres


@dataclass(frozen=True)
class Database:
    url: str | None
    go_away: Callable[[float], None]  # returns when it is back


@contextmanager
def locked_sqlite(data_dir: Path) -> Iterator[Database]:
    """Another program takes the write lock and sits on it."""

    def go_away(seconds: float) -> None:
        with closing(sqlite3.connect(data_dir / "kubnode.sqlite", timeout=120)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)

    yield Database(None, go_away)


@contextmanager
def crashing_postgres(data_dir: Path) -> Iterator[Database]:
    """It is stopped with no checkpoint, so that it comes back through crash recovery."""
    with postgres() as server:

        def go_away(seconds: float) -> None:
            server.stop()
            time.sleep(seconds)
            server.start()

        yield Database(server("faults"), go_away)


DATABASES = {"sqlite": locked_sqlite, "postgres": crashing_postgres}
