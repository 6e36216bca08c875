"""`kubnode check`"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

import typer

from kubnode.admin.checks import CheckResult, Grade, check_all
from kubnode.admin.wording import counted
from kubnode.cli.common import ConfigOption, JsonOption, fail, load_settings, print_json, printable

COLOURS = {Grade.OK: "green", Grade.NOTE: "yellow", Grade.FAIL: "red"}


def check(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Test the settings, models, device, database, disk and peers, and say how to fix what fails.

    The node may be running or not. The exit status is 1 if anything failed.
    """
    report(check_all(load_settings(config)), as_json)


def report(results: Iterable[CheckResult], as_json: bool = False) -> None:
    """Print each as it comes, since an unreachable peer takes a while. Ends the command if any failed."""
    seen = []
    for result in results:
        seen.append(result)
        if not as_json:
            grade = typer.style(f"{result.grade:4}", fg=COLOURS[result.grade])
            typer.echo(f"{grade}  {result.subject:12}  {printable(result.text)}")
    if as_json:
        print_json([asdict(result) | {"grade": result.grade.lower()} for result in seen])
    if failed := sum(result.grade is Grade.FAIL for result in seen):
        fail(f"{counted(failed, 'check')} failed")
