"""`kubnode serve`"""

import signal
import threading
import time

from kubnode.cli.errors import fail
from kubnode.cli.settings import ConfigOption, load_settings


def serve(config: ConfigOption = None) -> None:
    """Run the node: receive radiographs, analyse them, and send the results back."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    settings = load_settings(config)
    from kubnode.config import ConfigError
    from kubnode.service.logs import configure_logging
    from kubnode.service.node import running_node

    configure_logging()
    try:
        with running_node(settings):
            # A signal that another thread catches is handled only when this one wakes.
            while not stop.is_set():
                time.sleep(0.1)
    except ConfigError as error:
        fail(str(error))
