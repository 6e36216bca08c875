"""The `--config` option that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.errors import fail

if TYPE_CHECKING:
    from kubnode.config import Config

DEFAULT_FILE = Path("kubnode.toml")

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings. Default: ./kubnode.toml, if there is one."),
]


def load_settings(path: Path | None) -> "Config":
    from kubnode.config import ConfigError, load_config

    try:
        return load_config(path or (DEFAULT_FILE if DEFAULT_FILE.exists() else None))
    except ConfigError as error:
        fail(str(error))
