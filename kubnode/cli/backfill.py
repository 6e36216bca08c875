"""`kubnode backfill`"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import (
    ConfigOption,
    JsonOption,
    actor,
    config_errors,
    fail,
    load_settings,
    opened_store,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from kubnode.config import Config
    from kubnode.store.database import Store

POLL_S = 0.5
REPORT_S = 10.0

backfill = typer.Typer(
    help="Analyse old studies from an archive, and export the results.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The backfill's name.")]
Wait = Annotated[
    bool,
    typer.Option(
        "--wait", help="Show its progress until it ends. If no node is running, run one for that time."
    ),
]


@backfill.command()
def start(
    name: Name,
    peer: Annotated[str, typer.Option("--peer", metavar="PEER", help="The archive.")],
    first_day: Annotated[
        str, typer.Option("--from", metavar="DATE", help="The first study date, as 2026-01-01.")
    ] = "",
    last_day: Annotated[str, typer.Option("--to", metavar="DATE", help="The last study date.")] = "",
    accessions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="In place of dates: accession numbers, as CSV or text."),
    ] = None,
    modality: Annotated[str, typer.Option(metavar="LIST", help="The modalities to fetch.")] = "CR,DX,CT",
    description: Annotated[
        str, typer.Option(metavar="PATTERN", help='Only studies with such a description, as "*kub*".')
    ] = "",
    hours: Annotated[str, typer.Option(metavar="19-7", help="Fetch only in these hours.")] = "",
    send: Annotated[bool, typer.Option("--send", help="Send the results into the old studies.")] = False,
    wait: Wait = False,
    config: ConfigOption = None,
) -> None:
    """Count the studies in an archive, then have the node fetch and analyse them."""
    from kubnode.admin import backfills
    from kubnode.admin.accessions import read_accessions
    from kubnode.store.database import has_served, open_store

    settings = load_settings(config)
    with _errors():
        numbers = read_accessions(accessions.read_bytes(), str(accessions)) if accessions else ()
        plan = backfills.Plan(name, peer, first_day, last_day, numbers, modality, description, hours, send)
        if not has_served(settings.node):  # other commands would use a database that is then thrown away
            with open_store(settings.node):
                pass
    with _errors(), opened_store(settings) as store:
        counted = backfills.count(store, settings, plan)
        typer.echo("\n".join(backfills.effects(counted, settings)))
        if sys.stdin.isatty() and sys.stdout.isatty() and not typer.confirm("Start?", default=not send):
            typer.echo(backfills.cancel(store, name, actor()))
            raise typer.Exit(1)
        _run(store, settings, name, wait=wait)


@backfill.command("list")
def list_all(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the backfills, with their progress and the time left."""
    from kubnode.admin.backfill_results import list_backfills

    with opened_store(load_settings(config)) as store:
        found = list_backfills(store)
    if as_json:
        print_json([each.as_json() for each in found])
    elif not found:
        typer.echo("There is no backfill. `kubnode backfill start` starts one.")
    else:
        rows = [(each.name, each.peer, each.state, each.progress, each.reason or "") for each in found]
        print_table([("NAME", "PEER", "STATE", "PROGRESS", ""), *rows])


@backfill.command()
def pause(name: Name, config: ConfigOption = None) -> None:
    """Fetch no more until it is resumed."""
    from kubnode.admin import backfills

    with _errors(), opened_store(load_settings(config)) as store:
        typer.echo(backfills.pause(store, name, actor()))


@backfill.command()
def resume(name: Name, wait: Wait = False, config: ConfigOption = None) -> None:
    """Go on with a backfill that is paused."""
    settings = load_settings(config)
    with _errors(), opened_store(settings) as store:
        _run(store, settings, name, wait=wait)


@backfill.command()
def cancel(name: Name, config: ConfigOption = None) -> None:
    """Stop it for good. The results so far are kept."""
    from kubnode.admin import backfills

    with _errors(), opened_store(load_settings(config)) as store:
        typer.echo(backfills.cancel(store, name, actor()))


@backfill.command()
def export(
    name: Name,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the two files.")],
    config: ConfigOption = None,
) -> None:
    """Write results.csv and stones.csv. They hold patient details."""
    from kubnode.admin import backfill_results
    from kubnode.store.spool import make_private_folder

    with _errors(), opened_store(load_settings(config)) as store:
        found = backfill_results.find_backfill(store, name)
        make_private_folder(out)
        for sheet in ("results", "stones"):
            with open(out / f"{sheet}.csv", "wb", opener=partial(os.open, mode=0o600)) as file:
                file.writelines(backfill_results.export(store, found, sheet, actor()))
    typer.echo(f"Wrote {out / 'results.csv'} and {out / 'stones.csv'}.")
    typer.echo(f"{name} is {found.state}. {found.progress}.")


@contextmanager
def _errors() -> Iterator[None]:
    from kubnode.admin.jobs import ActionError

    try:
        with config_errors():
            yield
    except ActionError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}")


def _run(store: "Store", settings: "Config", name: str, *, wait: bool) -> None:
    from kubnode.admin import backfills
    from kubnode.admin.backfill_results import NO_NODE, find_backfill

    message = backfills.start(store, name, actor())
    has_node = find_backfill(store, name).reason != NO_NODE
    if not wait:
        typer.echo(message if has_node else f"The backfill {name} is saved. {NO_NODE}")
        typer.echo("`kubnode backfill list` shows its progress.")
        return
    with ExitStack() as stack:
        # Another user's node could not read the files that this one would write.
        if not has_node and settings.node.data_dir.stat().st_uid == os.geteuid():
            typer.echo("No node is running, so this command runs one until the backfill ends.")
            _serve(stack, settings)
        _follow(store, name)


def _serve(stack: ExitStack, settings: "Config") -> None:
    from kubnode.cli.serve import spawn_inference
    from kubnode.service.logs import configure_logging
    from kubnode.service.node import running_node
    from kubnode.service.roles import Role

    os.umask(0o077)
    inference = spawn_inference(stack, settings.model)
    configure_logging(as_json=settings.node.log_format == "json", errors_only=True)
    stack.enter_context(running_node(settings, set(Role) - {Role.CONSOLE}, inference))


def _follow(store: "Store", name: str) -> None:
    from kubnode.admin.backfill_results import find_backfill

    reason, next_report = None, time.monotonic() + REPORT_S
    while (found := find_backfill(store, name)).state == "running":
        if found.reason != reason or (time.monotonic() > next_report and not reason):
            typer.echo(f"{found.progress}. {found.reason or ''}".rstrip())
            reason, next_report = found.reason, time.monotonic() + REPORT_S
        time.sleep(POLL_S)
    if found.state != "finished":
        then = f" Then run `kubnode backfill resume {name}`." if found.reason else ""
        fail(f"{name} is {found.state}. {found.progress}. {found.reason or ''}{then}".rstrip())
    typer.echo(f"{name} is finished. {found.progress}.")
    typer.echo(f"`kubnode backfill export {name} --out DIR` writes the results, and each study's reason.")
