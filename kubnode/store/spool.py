"""The jobs' files: received images, and a folder of results for each attempt."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4


@dataclass(frozen=True)
class Spool:
    root: Path

    @cached_property
    def incoming(self) -> Path:
        return self.root / "incoming"

    @cached_property
    def images(self) -> Path:
        return self.root / "images"

    @cached_property
    def batches(self) -> Path:
        return self.root / "batches"

    @cached_property
    def attempts(self) -> Path:
        return self.root / "attempts"

    @cached_property
    def notes(self) -> Path:
        """Rejection notes, while they wait to be sent. They may outlast the files of their job."""
        return self.root / "notes"

    def create(self) -> None:
        for folder in (self.incoming, self.images, self.batches, self.attempts):
            make_private_folder(folder)

    def mark(self) -> str:
        """A random ID kept in the folder. It shows whether two processes share one spool."""
        file = self.root / "mark"
        with suppress(FileExistsError):
            os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
        if not file.stat().st_size:
            with file.open("a") as content:  # of two that append at once, the first counts
                content.write(f"{uuid4().hex}\n")
        return file.read_text().partition("\n")[0]

    def check_mounted(self) -> None:
        """Raises OSError. An unmounted network share must not be mistaken for missing files."""
        self.images.stat()

    def free_mib(self) -> float:
        return shutil.disk_usage(self.root).free / 2**20

    def new_image(self) -> Path:
        """Where to write an image that is arriving."""
        return self.incoming / f"{uuid4().hex}.dcm"

    def take_in(self, file: Path) -> Path:
        """Move a complete image to `images`, durably. A batch's image is there already, and must stay."""
        if file.parent == self.images:
            return file
        kept = file.rename(self.images / file.name)  # first, so that its temporary name is never synced
        try:
            make_durable(kept)
        except OSError:
            kept.unlink(missing_ok=True)
            raise
        return kept


def result_file(attempt: Path, name: str) -> Path:
    return attempt / f"{name}.dcm"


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


def move_durably(file: Path, target: Path) -> Path:
    """Even after a power cut, a file under the new name is whole. After an OSError there is none."""
    _sync(file)
    file.rename(target)
    try:
        _sync(target.parent)
    except OSError:
        target.unlink(missing_ok=True)
        raise
    return target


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
