"""The `kubnode` command. A subcommand's module is imported only when it is asked for."""

import gc
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from kubnode import __version__

BUILT_IN = (
    "demo",
    "init",
    "peers",
    "check",
    "serve",
    "jobs",
    "backfill",
    "users",
    "console",
    "analyze",
    "compare",
    "labels",
    "evaluate",
    "models",
)
ENTRY_POINT_GROUP = "kubnode.commands"  # how training joins, without the node importing it


class LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [*BUILT_IN, *(entry.name for entry in entry_points(group=ENTRY_POINT_GROUP))]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        entry = _entry_point(cmd_name)
        if entry is None:
            return None
        target = entry.load()
        holder = typer.Typer(rich_markup_mode=None if cmd_name in BUILT_IN else "rich")
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=cmd_name)
        else:
            holder.command(cmd_name)(target)
        command = typer.main.get_group(holder).commands[cmd_name]
        command.short_help = (command.help or "").partition("\n\n")[0]  # or the list would cut it short
        return command


def _entry_point(name: str) -> EntryPoint | None:
    if name in BUILT_IN:
        return EntryPoint(name, f"{__name__}.{name}:{name}", ENTRY_POINT_GROUP)
    return next(iter(entry_points(group=ENTRY_POINT_GROUP, name=name)), None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kubnode {__version__}")
        raise typer.Exit


app = typer.Typer(
    name="kubnode",
    cls=LazyCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # those can print local variables, which hold patient details
    rich_markup_mode=None,  # importing rich would double the time that `kubnode --help` takes
)


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A DICOM node that finds urinary stones on KUB radiographs and CT. Research use. Not for diagnosis."""


def main() -> None:
    if sys.argv[1:2] == ["jobs"]:
        gc.set_threshold(500_000)  # it holds no pixels, and collecting its imports is a tenth of its time
    try:
        app(prog_name="kubnode")
    finally:
        gc.freeze()  # or collecting the libraries at exit would take a quarter of a short command's time
