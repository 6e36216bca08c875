"""Images that are durable before they have rows.

A batch is a record in `batches/NAME.json`, and the files `images/NAME-*.dcm`. NAME starts with the ID of its
association. Its process holds a lock on the record, and deletes it when every file has its row. So a record
that can be locked was left by a crash.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from sqlalchemy import select

from kubnode.store.database import Store
from kubnode.store.spool import Spool, move_durably
from kubnode.store.tables import instances


@dataclass(eq=False)
class SliceBatch:
    spool: Spool
    name: str
    record: bytes
    _locked: BinaryIO
    _count: int = 0

    @staticmethod
    def open(spool: Spool, association: str, record: bytes) -> SliceBatch:
        """Returns once `record` would survive a power cut."""
        draft = spool.incoming / f"{association}-{token_hex(4)}.json"
        locked = open(draft, "xb", opener=partial(os.open, mode=0o600))  # noqa: SIM115 - `close` ends it
        try:
            fcntl.flock(locked, fcntl.LOCK_EX)
            locked.write(record)
            locked.flush()
            move_durably(draft, spool.batches / draft.name)
        except OSError:
            draft.unlink(missing_ok=True)
            locked.close()
            raise
        return SliceBatch(spool, draft.stem, record, locked)

    def add(self, file: Path) -> Path:
        """Move a complete image to `images`, durably. For one thread."""
        self._count += 1
        return move_durably(file, self.spool.images / f"{self.name}-{self._count:06d}.dcm")

    def files(self) -> list[Path]:
        """In order of arrival. It lists the whole spool."""
        return sorted(self.spool.images.glob(f"{self.name}-*.dcm"))

    def finish(self) -> None:
        """Call it when every file has its row."""
        (self.spool.batches / f"{self.name}.json").unlink(missing_ok=True)
        self.close()

    def close(self) -> None:
        """Leave what has no row to the next process that looks."""
        self._locked.close()


def abandoned_batches(spool: Spool) -> Iterator[SliceBatch]:
    """Oldest first. Each is locked until the next is asked for."""
    records = []
    for path in _records(spool):
        with suppress(FileNotFoundError):
            records.append((path.stat().st_mtime_ns, path))
    for _, path in sorted(records):
        try:
            locked = path.open("r+b")  # NFS gives an exclusive lock only to a writer
        except FileNotFoundError:
            continue
        with locked:
            try:
                fcntl.flock(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if os.fstat(locked.fileno()).st_nlink:
                yield SliceBatch(spool, path.stem, locked.read(), locked)


def batch_prefixes(spool: Spool) -> tuple[str, ...]:
    """How the names start of the images that may still get rows."""
    return tuple(f"{path.stem}-" for path in _records(spool))


def associations_with_batches(spool: Spool) -> set[str]:
    return {path.name.partition("-")[0] for path in _records(spool)}


def with_rows(store: Store, files: Sequence[str]) -> set[str]:
    with store.reading() as connection:
        return set(connection.scalars(select(instances.c.file).where(instances.c.file.in_(files))))


def _records(spool: Spool) -> list[Path]:
    """NFS keeps a deleted record here under another name, for as long as it is open."""
    return [path for path in spool.batches.iterdir() if path.suffix == ".json"]
