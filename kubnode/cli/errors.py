"""How a command ends when it cannot go on."""

from typing import NoReturn

import typer


def fail(message: str) -> NoReturn:
    """Print the message, with no traceback, and exit with status 1."""
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
