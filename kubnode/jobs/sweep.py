"""Removes what a killed process left in the spool with no row to name it."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Column, select

from kubnode.jobs.spool import remove
from kubnode.jobs.store import Store
from kubnode.jobs.tables import instances, jobs

ORPHAN_AGE_S = 3600  # far longer than a file waits for the row that names it
STALLED_S = 600  # far longer than an association may be silent


def sweep(store: Store) -> int:
    """Returns how many files and folders went."""
    orphans = _older(store.spool.incoming, STALLED_S)
    orphans += _orphans(store, store.spool.images, instances.c.file)
    orphans += _orphans(store, store.spool.attempts, jobs.c.folder)
    for path in orphans:
        remove(path)
    return len(orphans)


def _orphans(store: Store, folder: Path, names: Column[str]) -> list[Path]:
    old = _older(folder, ORPHAN_AGE_S)
    with store.reading() as connection:
        named = set(connection.scalars(select(names).where(names.is_not(None))))
    return [path for path in old if path.name not in named]


def _older(folder: Path, age_s: float) -> list[Path]:
    old = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - age_s:
                old.append(path)
    return old
