"""A bundle as the command line names it: by its folder, or as `kub` or `ct`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.cli.common import fail

if TYPE_CHECKING:
    from kubnode.inference.bundle import Bundle, Kind

KINDS: tuple[Kind, ...] = ("kub", "ct")


def open_named(name: Path, folder_of: Callable[[Kind], Path]) -> Bundle:
    """A bundle that lies in a folder called `ct` is still that bundle."""
    from kubnode.inference.bundle import MANIFEST, BundleError, open_bundle

    kinds = [kind for kind in KINDS if str(name) == kind and not (name / MANIFEST).exists()]
    try:
        return open_bundle(folder_of(kinds[0]) if kinds else name)
    except BundleError as error:
        fail(str(error))
