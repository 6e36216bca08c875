"""Reads the settings file and replaces it atomically, so that a running node never sees half of it."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


class ConfigError(Exception):
    """The settings cannot be used. The message is one line, and names the key."""


def read_text(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from error


def why_read_only(file: Path | None) -> str | None:
    """Why the settings cannot be changed from here, or None if they can."""
    if file is None:
        return "There is no settings file to change; `kubnode init` writes one."
    real = file.resolve()
    try:
        writable = real.stat().st_mode & 0o222 and os.access(real, os.W_OK)  # root has access to anything
    except OSError as error:
        return f"{file}: {error.strerror}"
    if not writable:
        return f"{file} is read-only; change it where it is managed, or let this user write to it."
    if not os.access(real.parent, os.W_OK):
        return f"{file} is read-only, since this user cannot write to its folder."
    return None


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Keeps other editors out. The lock is on the folder, since the file itself is replaced."""
    descriptor = os.open(file.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(file: Path, text: str) -> None:
    """A new file is private, since it may later hold a password. An existing file keeps its permissions."""
    real = file.resolve()
    try:
        with NamedTemporaryFile(dir=real.parent, prefix=f".{real.name}.", delete=False) as draft:
            try:
                draft.write(text.encode())
                draft.flush()
                if real.exists():
                    _copy_access(real.stat(), draft.fileno())
                os.fsync(draft.fileno())
                Path(draft.name).replace(real)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}") from error


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    with suppress(PermissionError):  # only root may change a file's owner
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
