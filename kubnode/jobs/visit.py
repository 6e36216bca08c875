"""Opens the store for a command, which may run as root, or before the node ever has."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kubnode.config import NodeSettings
from kubnode.jobs.store import Store, open_store


@contextmanager
def visit_store(settings: NodeSettings) -> Iterator[Store]:
    """As `open_store`, but it leaves nothing in data_dir that the node's own user could not open."""
    with ExitStack() as stack:
        if not has_served(settings):
            settings = settings.model_copy(
                update={"data_dir": Path(stack.enter_context(TemporaryDirectory()))}
            )
        store = stack.enter_context(open_store(settings))
        if os.geteuid() == 0:
            owner = store.spool.root.parent.stat()
            for path in (store.spool.root, *store.spool.root.iterdir()):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        yield store


def has_served(settings: NodeSettings) -> bool:
    """A folder that may not be looked into counts, so that opening it says what is wrong."""
    try:
        (settings.data_dir / "spool").stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True
