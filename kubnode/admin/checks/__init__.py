"""The tests of `kubnode check`. Each failure says how to fix it. Nothing is stored, here or at a peer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubnode.config import Config


class Grade(StrEnum):
    OK = "ok"
    NOTE = "note"  # the node will work, though perhaps not as intended
    FAIL = "FAIL"


@dataclass(frozen=True)
class CheckResult:
    grade: Grade
    subject: str
    text: str


def check_all(config: Config) -> Iterator[CheckResult]:
    # These are slow to import, and `kubnode --help` imports this module.
    from kubnode.admin.checks.node import check_certificates, check_models, check_ports
    from kubnode.admin.checks.peers import check_callers, check_peers
    from kubnode.admin.checks.storage import check_database, check_disk, recent_problems

    if config.file:
        yield CheckResult(Grade.OK, "settings", str(config.file))
    else:
        yield CheckResult(Grade.NOTE, "settings", "There is no kubnode.toml here; `kubnode init` writes one.")
    if config.node.silent:
        yield CheckResult(
            Grade.NOTE, "silent trial", "Nothing is sent. To end it, set silent = false under [node]."
        )
    yield from check_models(config.model)
    database = check_database(config)
    yield database.result
    yield check_disk(config)
    yield from check_ports(config, database.processes)
    yield from check_certificates(config)
    yield from check_callers(config)
    yield from check_peers(config, list(config.peers))
    yield from recent_problems(database)
