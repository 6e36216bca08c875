"""`kubnode train ct`, and the folds and test sets of its model. Imports no TensorFlow."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import fail, grouped
from kubnode.cli.dataset_options import PatientPattern, StoneClasses, load_ct_cases

from ..common.options import Seed, Work, check_identity, work_folder
from ..refit.command import SHIPPED, refit
from .settings import CtRecipeSettings

if TYPE_CHECKING:
    from kubnode.inference.bundle import Bundle

PUBLIC_COPIES, SITE_COPIES = 15, 3

Public = Annotated[
    Path,
    typer.Option("--data", help="The public data: the folder that holds ct-axial/, ct-series/ and the rest."),
]
Copies = Annotated[
    int | None,
    typer.Option(
        min=3,
        help=f"Copies of each series to embed stones in: {PUBLIC_COPIES}, or with --from {SITE_COPIES}.",
    ),
]


@grouped
def train_ct(
    data: Annotated[Path, typer.Option(help="The public data, or with --from your own labelled series.")],
    settings: CtRecipeSettings,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the bundle. Without --from, models/ct.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="BUNDLE",
            help=f'Refit this bundle\'s scorers to --data: a folder, or "{SHIPPED}".',
        ),
    ] = None,
    networks: Annotated[
        str | None,
        typer.Option(
            metavar="BUNDLE", help="Keep this bundle's networks, and fit new scorers to the public data."
        ),
    ] = None,
    copies: Copies = None,
    work: Work = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name in results: ct, or with --from ct-site.")
    ] = None,
    version: Annotated[str, typer.Option(help="The model's version in results.")] = "1",
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
) -> None:
    """Train the default CT model, or fine-tune it on your own series. Run it again to resume."""
    from .bundles import fit_public
    from .corpus import public_slices
    from .fine_tune import embedded_cases

    name = name or ("ct-site" if base else "ct")
    check_identity(name, version)
    if base:
        parent = _bundle(base)
        if networks or settings != CtRecipeSettings(seed=settings.seed):
            fail("--from keeps the networks, so it takes neither --networks nor their training options")
        if out is None or out.resolve() == parent.folder.resolve():
            fail("with --from, give --out a new folder for the fine-tuned bundle")
        cases = load_ct_cases(data, None, patient_pattern, stone_class)
        embed = partial(embedded_cases, parent, copies=copies or SITE_COPIES, seed=settings.seed)
        refit(parent, cases, out, name=name, version=version, embed=embed)
        return
    if networks:
        trained = _bundle(networks)
        if out is None or out.resolve() == trained.folder.resolve():
            fail("with --networks, give --out a new folder for the bundle")
    else:
        slices = public_slices(data)
        work, out = work_folder(out, work) if out else work or Path("runs/ct"), out or Path("models/ct")
        from .recipe import train_public

        trained = train_public(data, slices, settings, work / "networks", work, name=name, version=version)
        typer.echo(f"{work} holds checkpoints; it can be deleted once the scorers are fitted.")
    fit_public(
        data, trained, out, name=name, version=version, copies=copies or PUBLIC_COPIES, seed=settings.seed
    )
    typer.echo(f"The bundle is in {out}.")


def ct_folds(
    data: Public,
    model: Annotated[
        str, typer.Option(metavar="BUNDLE", help="The bundle whose networks and terms to use.")
    ] = SHIPPED,
    copies: Copies = None,
    seed: Seed = 0,
) -> None:
    """Count false marks and embedded stones in each public pelvis, leaving one patient out. Prints JSON."""
    from . import folds, pelvises
    from .bundles import slice_network

    bundle = _bundle(model)
    network = slice_network(bundle)
    examples = pelvises.all_examples(
        pelvises.read_pelvises(data, network), network, copies or PUBLIC_COPIES, seed
    )
    scored = folds.leave_one_out(examples, network.settings.scoring)
    figures = folds.figures(scored, bundle.manifest.threshold, bundle.manifest.probable_threshold)
    typer.echo(json.dumps(figures, indent=1))


def _bundle(named: str) -> Bundle:
    from kubnode.inference.bundle import open_bundle, shipped_folder

    return open_bundle(shipped_folder("ct") if named == SHIPPED else Path(named))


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
