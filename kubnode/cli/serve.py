"""`kubnode serve`"""

import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.errors import fail

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings. Default: ./kubnode.toml, if there is one."),
]


def serve(config: ConfigOption = None) -> None:
    """Run the node: receive radiographs, analyse them, and send the results back."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    from kubnode.config import DEFAULT_FILE, ConfigError, load_config
    from kubnode.service.logs import configure_logging
    from kubnode.service.node import running_node

    configure_logging()
    try:
        with running_node(load_config(config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None))):
            # A signal that another thread catches is handled only when this one wakes.
            while not stop.is_set():
                time.sleep(0.1)
    except ConfigError as error:
        fail(str(error))
