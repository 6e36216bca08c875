"""`kubnode serve`"""

import os
import signal
import threading
import time
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import ConfigOption, config_errors, load_settings
from kubnode.service.loading import loading
from kubnode.service.roles import Role

if TYPE_CHECKING:
    from kubnode.config import ModelSettings
    from kubnode.service.inference_process import InferenceProcess

RolesOption = Annotated[
    list[Role] | None,
    typer.Option("--role", help="Run only this part. May be repeated. Default: all of them."),
]


def serve(config: ConfigOption = None, role: RolesOption = None) -> None:
    """Run the node: receive radiographs and CT, analyse them, and send the results back."""
    os.umask(0o077)  # the inference process inherits it
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    with config_errors(), ExitStack() as stack:
        with loading():
            settings, roles = load_settings(config), role or list(Role)
            inference = spawn_inference(stack, settings.model) if Role.WORKER in roles else None
            # These are imported while the inference process loads the models.
            from kubnode.service.logs import configure_logging
            from kubnode.service.node import running_node

        configure_logging(as_json=settings.node.log_format == "json")
        node = stack.enter_context(running_node(settings, roles, inference))
        from kubnode.console.server import serving  # only now, so that no caller waits for the import

        with serving(node.config, node.store, pages=Role.CONSOLE in roles, faults=node.faults):
            # A signal that another thread catches is handled only when this one wakes.
            while not stop.is_set():
                time.sleep(0.1)


def spawn_inference(stack: ExitStack, settings: "ModelSettings") -> "InferenceProcess":
    from kubnode.service.inference_process import InferenceProcess, load_configured

    inference = InferenceProcess(partial(load_configured, settings), settings.device)
    stack.callback(inference.close)
    inference.spawn()
    return inference
