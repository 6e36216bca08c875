"""`kubnode models`: what a model bundle is, whether it is whole, and whether a GPU runs it correctly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.bundles import KINDS, open_named
from kubnode.cli.common import ConfigOption, fail, load_settings, print_table, printable

if TYPE_CHECKING:
    from kubnode.config import ModelSettings
    from kubnode.inference.bundle import Bundle, Kind
    from kubnode.pipeline.models import Models

models = typer.Typer(help="List, show and verify model bundles.", no_args_is_help=True)

Folder = Annotated[
    Path | None,
    typer.Argument(
        metavar="[BUNDLE]", help="A bundle's folder; or kub or ct, for the one in use. Default: both."
    ),
]


@models.command("list")
def list_bundles(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Also list the bundles under these.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """The shipped models, the configured ones, and any others. A star marks those in use."""
    from kubnode.inference.bundle import MANIFEST, BundleError, open_bundle, shipped_folder

    settings = load_settings(config).model
    in_use = [_in_use(settings, kind).resolve() for kind in KINDS]
    found = [*map(shipped_folder, KINDS), *in_use]
    for folder in folders or ():
        found += sorted(path.parent for path in folder.rglob(MANIFEST)) or fail(f"{folder} holds no bundle")
    rows, faults = [("", "NAME", "VERSION", "KIND", "THRESHOLD", "DIGEST", "FOLDER")], []
    for folder in dict.fromkeys(path.resolve() for path in found):
        try:
            bundle = open_bundle(folder)
        except BundleError as error:
            faults.append(str(error))
            continue
        manifest, star = bundle.manifest, "*" if folder in in_use else ""
        rows.append(
            (
                star,
                manifest.name,
                manifest.version,
                manifest.kind,
                f"{manifest.threshold:g}",
                bundle.digest[:12],
                str(folder),
            )
        )
    print_table(rows)
    if faults:
        fail("\n".join(faults))


@models.command()
def show(
    folder: Folder = None,
    config: ConfigOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole manifest as JSON. Default BUNDLE: kub.")
    ] = False,
) -> None:
    """What a model is, what it was trained on, and the terms of its use."""
    settings = load_settings(config).model
    if as_json:
        typer.echo(next(_open(folder, settings)).manifest.model_dump_json(indent=2))
        return
    for number, bundle in enumerate(_open(folder, settings)):
        typer.echo("\n" if number else "", nl=False)
        _show(bundle, settings)


def _show(bundle: Bundle, settings: ModelSettings) -> None:
    from kubnode.inference.bundle import SliceClassifierSettings

    manifest, training, detector = bundle.manifest, bundle.manifest.training, bundle.manifest.detector
    configured = settings.ct_threshold if manifest.kind == "ct" else settings.threshold
    in_use = bundle.folder.resolve() == _in_use(settings, manifest.kind).resolve()
    site = f" (the configuration sets {configured:g})" if configured and in_use else ""
    scale = (
        f"{detector.size_px} px"
        if isinstance(detector, SliceClassifierSettings)
        else f"{detector.spacing_mm:g} mm/px"
    )
    card = bundle.folder / "MODEL_CARD.md"
    rows = {
        "Model": f"{manifest.name} {manifest.version}",
        "For": "CT series" if manifest.kind == "ct" else "KUB radiographs",
        "Folder": str(bundle.folder),
        "Digest": bundle.digest,
        "Format": str(manifest.format_version),
        "Detector": f"{detector.method}, at {scale}",
        "Threshold": f"{manifest.threshold:g}{site}",
        "Networks": ", ".join(
            f"{name} ({bundle.onnx_path(name).stat().st_size / 1e6:.1f} MB)" for name in manifest.networks
        ),
        "Recipe": f"{training.recipe}, seed {training.seed}",
        "Tuned from": training.parent,
        "Data": training.data,
        "Images" if manifest.kind == "ct" else "Films": str(len(training.films)),
        "Terms": training.terms,
        "Model card": str(card) if card.is_file() else None,
    }
    print_table([(f"{name}:", value) for name, value in rows.items() if value])


@models.command()
def verify(folder: Folder = None, config: ConfigOption = None) -> None:
    """Check every file against its digest, load the networks, and run them on a phantom."""
    settings = load_settings(config).model
    for bundle in _open(folder, settings):
        _verify(bundle, settings.device)


def _verify(bundle: Bundle, device: str) -> None:
    from kubnode.inference.bundle import BundleError
    from kubnode.phantom.ct import make_ct_phantom
    from kubnode.phantom.kub import make_phantom
    from kubnode.pipeline import examine_film, examine_series
    from kubnode.pipeline.models import load_ct_model, load_kub_model
    from kubnode.report.text import headline

    try:
        if bundle.manifest.kind == "ct":
            ct_model, scan = load_ct_model(bundle.folder, device=device), make_ct_phantom()
            analysis = examine_series(scan.datasets(), ct_model).analysis
            stones, device = len(scan.stones), ct_model.device
        else:
            model, film = load_kub_model(bundle.folder, device=device), make_phantom()
            analysis = examine_film(film.dataset(), model).analysis
            stones, device = len(film.stones), model.device
    except BundleError as error:
        fail(str(error))
    name = f"{bundle.manifest.name} {bundle.manifest.version}"
    typer.echo(f"{name} in {bundle.folder}: every file matches its digest.")
    answer = " ".join(filter(None, (headline(analysis), analysis.reason)))
    typer.echo(f"It runs on {device}. Its answer on a phantom with {stones} stones: {answer}")


@models.command("check-gpu")
def check_gpu(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Files or folders. Default: a KUB and a CT phantom."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Analyse on the GPU and on the CPU, compare the findings, and time both. Nothing is written."""
    from kubnode.cli import gpu_check
    from kubnode.findings import was_analysed
    from kubnode.report.text import headline

    settings = load_settings(config).model
    cpu, gpu = _load_on(settings, "cpu"), _load_on(settings, "cuda")
    try:
        inputs = gpu_check.file_inputs(paths) if paths else gpu_check.phantom_inputs()
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}")
    checks = []
    for check in gpu_check.check_inputs(inputs, cpu, gpu):
        checks.append(check)
        answer = check.on_cpu.reason or headline(check.on_cpu)
        typer.echo(f"{printable(check.name)}: {answer} CPU {check.cpu_s:.2f} s, GPU {check.gpu_s:.2f} s.")
        for difference in check.differences:
            typer.echo(f"  Differs: {difference}")
    if differing := sum(bool(check.differences) for check in checks):
        fail(f"the GPU's findings differ from the CPU's on {differing} of {len(checks)} images or series")
    if not (analysed := [check for check in checks if was_analysed(check.on_cpu)]):
        fail("no KUB or CT was analysed, so nothing was checked")
    cpu_s, gpu_s = sum(check.cpu_s for check in analysed), sum(check.gpu_s for check in analysed)
    typer.echo(
        f"The GPU's findings equal the CPU's. Images or series analysed: {len(analysed)}, "
        f"in {cpu_s:.2f} s on the CPU and {gpu_s:.2f} s on the GPU."
    )


def _load_on(settings: ModelSettings, device: str) -> Models:
    from kubnode.service.inference_process import NoModel, load_configured

    try:
        return load_configured(settings.model_copy(update={"device": device}))
    except NoModel as error:
        no_gpu = error.__cause__ and error.__cause__.__cause__ if device == "cuda" else None
        fail(f"no GPU can be used, so nothing was checked: {no_gpu}" if no_gpu else str(error))


def _in_use(settings: ModelSettings, kind: Kind) -> Path:
    from kubnode.inference.bundle import shipped_folder

    return (settings.ct if kind == "ct" else settings.kub) or shipped_folder(kind)


def _open(folder: Path | None, settings: ModelSettings) -> Iterator[Bundle]:
    for name in [folder] if folder else [_in_use(settings, kind) for kind in KINDS]:
        yield open_named(name, partial(_in_use, settings))
