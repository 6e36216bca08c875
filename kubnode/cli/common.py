"""What commands share: options, the settings, the node's database, printing, and ending with an error."""

import getpass
import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from kubnode.config import Config
    from kubnode.store.database import Store


DEFAULT_FILE = Path("kubnode.toml")

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file. Default: ./kubnode.toml, if present."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fail(message: str) -> NoReturn:
    """Print the message, with no traceback, and exit with status 1."""
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Each parameter that is a dataclass becomes an option for each field, named after its `prefix`."""
    own = _parameters(command)
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    members = {name: _parameters(group, getattr(group, "prefix", "")) for name, group in groups.items()}

    @wraps(command)
    def run(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(p.name) for field, p in members[name].items()})
        command(**options)

    flat = [option for name in own for option in members.get(name, {name: own[name]}).values()]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in flat}
    return run


def _parameters(target: Callable[..., Any], prefix: str = "") -> dict[str, inspect.Parameter]:
    return {
        name: parameter.replace(name=prefix + name, kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(target, eval_str=True).parameters.items()
    }


@contextmanager
def config_errors() -> Iterator[None]:
    """Ends the command with one line if the settings cannot be used."""
    from kubnode.config import ConfigError

    try:
        yield
    except ConfigError as error:
        fail(str(error))


def load_settings(path: Path | None) -> "Config":
    from kubnode.config import load_config

    with config_errors():
        return load_config(path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None))


@contextmanager
def opened_store(settings: "Config") -> Iterator["Store"]:
    """Ends the command with one line if the database cannot be used."""
    from sqlalchemy.exc import SQLAlchemyError

    from kubnode.store.database import describe, open_store_for_command

    try:
        with config_errors(), open_store_for_command(settings.node) as store:
            yield store
    except SQLAlchemyError as error:
        fail(f"the database: {describe(error)}")


def actor() -> str:
    """Who runs this command, for the audit trail."""
    try:
        return f"{getpass.getuser()} at the command line"
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()} at the command line"


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """None is shown as a dash."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """A sender's text must not break a line, or send control codes to the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
