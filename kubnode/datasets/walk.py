"""The files under a folder, without those that systems and tools leave lying there."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir", "$recycle.bin"})


def walk(root: Path, on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """In a fixed order. Links to folders are followed, but never round in a circle."""
    seen = set()
    for folder, folders, files in os.walk(root, onerror=on_error, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_wanted, folders))
        yield from (Path(folder, file) for file in sorted(filter(_is_wanted, files)))


def _is_wanted(name: str) -> bool:
    """Training keeps its copies of the films in OUT.work, which `--data .` would otherwise take in."""
    return not (name.startswith((".", "~$")) or name.endswith(".work") or name.lower() in _LITTER)
