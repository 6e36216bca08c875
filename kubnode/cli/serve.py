"""`kubnode serve`"""

import os
import signal
import threading
import time
from typing import Annotated

import typer

from kubnode.cli.errors import fail
from kubnode.cli.settings import ConfigOption, load_settings
from kubnode.service.roles import Role

RolesOption = Annotated[
    list[Role] | None,
    typer.Option("--role", help="Run only this part. May be repeated. Default: all of them."),
]


def serve(config: ConfigOption = None, role: RolesOption = None) -> None:
    """Run the node: receive radiographs and CT, analyse them, and send the results back."""
    os.umask(0o077)  # the child inherits it
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    settings, roles = load_settings(config), role or list(Role)
    from kubnode.config import ConfigError
    from kubnode.service.logs import configure_logging
    from kubnode.service.node import running_node

    configure_logging(as_json=settings.node.log_format == "json")
    try:
        with running_node(settings, roles) as node:
            from kubnode.console.server import serving  # only now, so that no caller waits for the import

            with serving(node.config, node.store, pages=Role.CONSOLE in roles, faults=node.faults):
                # A signal that another thread catches is handled only when this one wakes.
                while not stop.is_set():
                    time.sleep(0.1)
    except ConfigError as error:
        fail(str(error))
