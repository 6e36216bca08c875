"""`kubnode check`"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from kubnode.admin.checks.result import CheckResult, Grade
from kubnode.admin.wording import counted
from kubnode.cli.common import ConfigOption, JsonOption, fail, load_settings, print_json, printable

if TYPE_CHECKING:
    from kubnode.config import Config

COLOURS = {Grade.OK: "green", Grade.NOTE: "yellow", Grade.FAIL: "red"}


def check(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Test the settings, models, device, database, disk and peers, and say how to mend what fails.

    The node may be running or not. The exit status is 1 if anything failed.
    """
    report(_all_checks(load_settings(config)), as_json)


def report(verdicts: Iterable[CheckResult], as_json: bool = False) -> None:
    """Print each as it comes, since a dead peer takes a while. Ends the command if any failed."""
    seen = []
    for verdict in verdicts:
        seen.append(verdict)
        if not as_json:
            grade = typer.style(f"{verdict.grade:4}", fg=COLOURS[verdict.grade])
            typer.echo(f"{grade}  {verdict.subject:12}  {printable(verdict.text)}")
    if as_json:
        print_json([asdict(verdict) | {"grade": verdict.grade.lower()} for verdict in seen])
    if failed := sum(verdict.grade is Grade.FAIL for verdict in seen):
        fail(f"{counted(failed, 'check')} failed")


def _all_checks(config: Config) -> Iterator[CheckResult]:
    from kubnode.admin.checks.node import check_certificates, check_models, check_ports
    from kubnode.admin.checks.peers import check_callers, check_peers
    from kubnode.admin.checks.storage import check_database, check_disk, recent_trouble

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
    yield database.verdict
    yield check_disk(config)
    yield from check_ports(config, database.processes)
    yield from check_certificates(config)
    yield from check_callers(config)
    yield from check_peers(config, list(config.peers))
    yield from recent_trouble(config, database)
