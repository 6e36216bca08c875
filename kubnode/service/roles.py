"""The parts of the node that a process can run. `kubnode --help` imports this, so it stays light."""

from enum import StrEnum


class Role(StrEnum):
    RECEIVER = "receiver"
    WORKER = "worker"
    SENDER = "sender"
    CONSOLE = "console"
