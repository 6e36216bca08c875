"""A progress bar for work that goes film by film."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


def progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Shown on a terminal only, so that logs and pipes stay clean."""
    console = Console(stderr=True)
    return track(items, description, console=console, transient=True) if console.is_terminal else items
