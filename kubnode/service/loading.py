"""A quicker start for a process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """For imports, tables and models: what is made inside is never searched for garbage, then or later.

    Those searches find next to nothing, and would take up to a quarter of the time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
