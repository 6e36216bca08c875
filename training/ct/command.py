"""`kubnode train ct`, and the test sets of its model. Imports no TensorFlow."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.common import fail, grouped

from ..common.options import Work, check_identity, work_folder
from .settings import CtRecipeSettings

Public = Annotated[
    Path,
    typer.Option(
        "--data", help="The public data: the folder that holds ct-axial/, ct-coronal/ and ct-series/."
    ),
]


@grouped
def train_ct(
    data: Public,
    settings: CtRecipeSettings,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the bundle. By default, models/ct.")
    ] = None,
    work: Work = None,
    name: Annotated[str, typer.Option(help="The model's name in results.")] = "ct",
    version: Annotated[str, typer.Option(help="The model's version in results.")] = "1",
) -> None:
    """Train the default CT model. Run it again to resume."""
    from .corpus import public_slices

    check_identity(name, version)
    slices = public_slices(data)
    work = work_folder(out, work) if out else work or Path("runs/ct")
    from .recipe import train_public

    bundle = train_public(data, slices, settings, out or Path("models/ct"), work, name=name, version=version)
    typer.echo(f"The bundle is in {bundle.folder}. {work} holds checkpoints; it can be deleted.")


def ct_test_set(
    data: Public, out: Annotated[Path, typer.Option(help="A new folder for the datasets.")]
) -> None:
    """Write the frozen CT test sets, as datasets for `kubnode evaluate`."""
    from . import test_set

    if out.exists() and any(out.iterdir()):
        fail(f"{out} is not empty; give --out a new folder")
    test_set.write_slices(data, out / "slices")
    test_set.write_embedded(data, out / "embedded")
    test_set.write_phantoms(out / "phantoms")
    typer.echo(f"{out} holds three datasets: slices, embedded and phantoms. Evaluate each with --model ct.")
