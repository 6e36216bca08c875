"""The parts of a node that can run as processes of their own."""

from enum import StrEnum


class Role(StrEnum):
    RECEIVER = "receiver"
    WORKER = "worker"
    SENDER = "sender"
    CONSOLE = "console"
