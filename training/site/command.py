"""`kubnode experiment site`. Light to import."""

from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.common import fail

from ..common.options import Seed
from ..kub.command import Public


def experiment_site(
    data: Public,
    out: Annotated[Path, typer.Option(help="A new folder for the labels, the bundle and the report.")],
    reviews: Annotated[int, typer.Option(min=1, help="Films that the script reviews.")] = 100,
    others: Annotated[int, typer.Option(min=1, help="Films of the other patients, to compare on.")] = 90,
    seed: Seed = 1,
) -> None:
    """Measure what reviews gain on a simulated site, whose films carry stones and a look-alike."""
    from ..kub.corpus import public_films
    from .run import simulate_site

    if out.exists() and any(out.iterdir()):
        fail(f"{out} is not empty; give --out a new folder")
    simulate_site(public_films(data), out, reviews=reviews, others=others, seed=seed)
