"""`kubnode evaluate`: how well a model does on a labelled dataset."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from kubnode.cli.bundles import open_named
from kubnode.cli.common import fail
from kubnode.cli.dataset_options import (
    Data,
    MmPerPx,
    PatientPattern,
    StoneClasses,
    UnmarkedIsNormal,
    load_ct_cases,
    load_kub_cases,
)


def evaluate(
    data: Data,
    out: Annotated[Path, typer.Option(help="Where to write evaluation.json and report.html.")] = Path(
        "evaluation"
    ),
    model: Annotated[
        Path | None,
        typer.Option(
            help="A bundle's folder; or kub or ct, for the shipped one.",
            show_default="ct for CT series, else kub",
        ),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(
            metavar="BUNDLE", help="Compare with this bundle, named like --model, on the same cases."
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score that is reported.", show_default="the model's own")
    ] = None,
    min_contrast: Annotated[
        float | None,
        typer.Option(
            help="Also give the sensitivity for stones of 4 mm or more with this contrast-to-noise."
        ),
    ] = None,
    mm_per_px: MmPerPx = None,
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
    unmarked_is_normal: UnmarkedIsNormal = False,
) -> None:
    """Score a model on labelled films or CT, through the pipeline that the node serves."""
    from kubnode.datasets import DatasetError, read_about
    from kubnode.datasets.ct.read import holds_only_ct
    from kubnode.evaluation import run
    from kubnode.inference.bundle import BundleError, shipped_folder

    if threshold is not None and not 0 < threshold < 1:
        fail(f"--threshold is {threshold:g}; it must be between 0 and 1")
    if min_contrast is not None and not math.isfinite(min_contrast):
        fail(f"--min-contrast is {min_contrast:g}; it must be a finite number")
    try:
        # Before the images, which take minutes to check.
        bundle = open_named(model or shipped_folder("ct" if holds_only_ct(data) else "kub"), shipped_folder)
        is_ct = bundle.manifest.kind == "ct"
        other = open_named(against, shipped_folder) if against else None
        if other and other.manifest.kind != bundle.manifest.kind:
            fail("one of --model and --against is a KUB model and the other a CT model; give two of one kind")
        if is_ct and min_contrast is not None:
            fail("--min-contrast is for films; leave it out for CT")
        cases = (load_ct_cases if is_ct else load_kub_cases)(
            data, mm_per_px, patient_pattern, stone_class, unmarked_is_normal
        )
        results = run.evaluate(
            bundle.folder,
            cases,
            out,
            threshold=threshold,
            min_contrast=min_contrast,
            about=read_about(data),
            against=other.folder if other else None,
        )
    except (BundleError, DatasetError) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
    _print(results)
    typer.echo(f"\nWrote {out / run.REPORT} and {out / run.FIGURES}")


def _print(results: Mapping[str, Any]) -> None:
    from kubnode.evaluation.changes import change_lines
    from kubnode.evaluation.headlines import cautions, headlines
    from kubnode.evaluation.scoring import CaseUnit

    model, counts = results["model"], results["counts"]
    sizes = {
        CaseUnit(results["unit"]).plural.capitalize(): counts["films"],
        "Patients": results["patients"],
        "Stones": None if results["classifier"] else counts["stones"],
    }
    given = " ".join(f"{name}: {size}." for name, size in sizes.items() if size is not None)
    typer.echo(
        f"{model['name']} {model['version']} at threshold {model['threshold']:g}. {given} Intervals are 95%."
    )
    if results["about"]:
        typer.echo(results["about"])
    topics = headlines(results)
    width = max((len(figure.name) for figures in topics.values() for figure in figures), default=0)
    for topic, figures in topics.items():
        typer.secho(f"\n{topic}", bold=True)
        for figure in figures:
            typer.echo(f"  {figure.name:{width}}  {figure.value:8}  {figure.interval:14}  {figure.basis}")
    if against := results["against"]:
        before, after = (f"{each['name']} {each['version']}" for each in (against["model"], model))
        typer.secho(f"\nAgainst {before} at threshold {against['model']['threshold']:g}", bold=True)
        typer.echo("\n".join(change_lines(against, CaseUnit(results["unit"]), before, after)))
    for caution in cautions(results):
        typer.secho(f"Warning: {caution}", fg="yellow", err=True)
