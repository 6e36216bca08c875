"""What commands share: the `--config` option, the settings, and the node's database."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.errors import fail

if TYPE_CHECKING:
    from kubnode.config import Config
    from kubnode.jobs.store import Store

DEFAULT_FILE = Path("kubnode.toml")

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings. Default: ./kubnode.toml, if there is one."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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

    from kubnode.jobs.store import describe
    from kubnode.jobs.visit import visit_store

    try:
        with config_errors(), visit_store(settings.node) as store:
            yield store
    except SQLAlchemyError as error:
        fail(f"the database: {describe(error)}")


def party() -> str:
    """Who runs this command, for the audit trail."""
    try:
        return f"{getpass.getuser()} at the command line"
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()} at the command line"
