"""How commands print tables and JSON."""

import json
from collections.abc import Iterable, Sequence

import typer


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """None is shown as a dash."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """A sender's text must not break a line, or give the terminal orders."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
