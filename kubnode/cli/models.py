"""`kubnode models`: what a model bundle is, and whether it is whole."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.errors import fail
from kubnode.cli.settings import ConfigOption, load_settings

if TYPE_CHECKING:
    from kubnode.analysis.bundle import Bundle

models = typer.Typer(help="List, show and verify model bundles.", no_args_is_help=True)

Folder = Annotated[
    Path | None, typer.Argument(metavar="[BUNDLE]", help="A bundle's folder. Default: the model in use.")
]


@models.command("list")
def list_bundles(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Also list the bundles under these.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """The shipped model, the configured one, and any others. A star marks the one in use."""
    from kubnode.analysis.bundle import MANIFEST, BundleError, open_bundle, shipped_folder

    in_use = (load_settings(config).model.kub or shipped_folder()).resolve()
    found = [shipped_folder(), in_use]
    for folder in folders or ():
        found += sorted(path.parent for path in folder.rglob(MANIFEST)) or fail(f"{folder} holds no bundle")
    rows, faults = [("", "NAME", "VERSION", "THRESHOLD", "DIGEST", "FOLDER")], []
    for folder in dict.fromkeys(path.resolve() for path in found):
        try:
            bundle = open_bundle(folder)
        except BundleError as error:
            faults.append(str(error))
            continue
        manifest, star = bundle.manifest, "*" if folder == in_use else ""
        rows.append(
            (
                star,
                manifest.name,
                manifest.version,
                f"{manifest.threshold:g}",
                bundle.digest[:12],
                str(folder),
            )
        )
    _print_table(rows)
    if faults:
        fail("\n".join(faults))


@models.command()
def show(
    folder: Folder = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole manifest as JSON.")] = False,
) -> None:
    """What a model is, what it was trained on, and the terms of its use."""
    settings = load_settings(config).model
    bundle = _open(folder or settings.kub)
    manifest, training = bundle.manifest, bundle.manifest.training
    if as_json:
        typer.echo(manifest.model_dump_json(indent=2))
        return
    site = f" (the configuration sets {settings.threshold:g})" if settings.threshold and not folder else ""
    card = bundle.folder / "MODEL_CARD.md"
    rows = {
        "Model": f"{manifest.name} {manifest.version}",
        "Folder": str(bundle.folder),
        "Digest": bundle.digest,
        "Format": str(manifest.format_version),
        "Detector": f"{manifest.detector.method}, at {manifest.detector.spacing_mm:g} mm/px",
        "Threshold": f"{manifest.threshold:g}{site}",
        "Networks": ", ".join(
            f"{name} ({bundle.onnx_path(name).stat().st_size / 1e6:.1f} MB)" for name in manifest.networks
        ),
        "Recipe": f"{training.recipe}, seed {training.seed}",
        "Tuned from": training.parent,
        "Data": training.data,
        "Films": str(len(training.films)),
        "Terms": training.terms,
        "Model card": str(card) if card.is_file() else None,
    }
    _print_table([(f"{name}:", value) for name, value in rows.items() if value])


@models.command()
def verify(folder: Folder = None, config: ConfigOption = None) -> None:
    """Check every file against its digest, load the networks, and run them on a phantom."""
    from kubnode.analysis.bundle import BundleError
    from kubnode.analysis.model import load_model
    from kubnode.phantom.kub import make_phantom
    from kubnode.pipeline import examine
    from kubnode.results.wording import headline

    settings = load_settings(config).model
    bundle = _open(folder or settings.kub)
    try:
        model = load_model(bundle.folder, device=settings.device)
    except BundleError as error:
        fail(str(error))
    phantom = make_phantom()
    analysis = examine(phantom.dataset(), model).analysis
    typer.echo(
        f"{model.identity.name} {model.identity.version} in {bundle.folder}: every file matches its digest."
    )
    answer = " ".join(filter(None, (headline(analysis), analysis.reason)))
    typer.echo(
        f"It runs on {model.device}. Its answer on a phantom with {len(phantom.stones)} stones: {answer}"
    )


def _open(folder: Path | None) -> Bundle:
    from kubnode.analysis.bundle import BundleError, open_bundle, shipped_folder

    try:
        return open_bundle(folder or shipped_folder())
    except BundleError as error:
        fail(str(error))


def _print_table(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
