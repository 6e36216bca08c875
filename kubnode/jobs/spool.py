"""The files that jobs name: received images, and a folder of results for each attempt."""

from __future__ import annotations

import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

RESERVE_BYTES = 512 * 2**20  # left free for the database, and for the work that is in flight


@dataclass(frozen=True)
class Spool:
    root: Path

    @property
    def images(self) -> Path:
        return self.root / "images"

    @property
    def attempts(self) -> Path:
        return self.root / "attempts"

    def create(self) -> None:
        for folder in (self.images, self.attempts):
            make_private_folder(folder)

    def new_image(self) -> Path:
        """Where to write an image that is arriving. Raises OSError if the disk is nearly full."""
        if shutil.disk_usage(self.images).free < RESERVE_BYTES:
            raise OSError(errno.ENOSPC, f"Less than {RESERVE_BYTES // 2**20} MiB of disk is free")
        return self.images / f"{uuid4().hex}.dcm"


def result_file(attempt: Path, kind: str) -> Path:
    return attempt / f"{kind}.dcm"


def make_private_folder(folder: Path) -> None:
    """Make it and any missing parents, for their owner alone, so that they survive a power cut."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync(folder.parent)


def make_durable(file: Path) -> None:
    """Put the file's bytes, and its name, on the disk."""
    _sync(file)
    _sync(file.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
