"""`kubnode evaluate`: how well a model does on a labelled dataset."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from kubnode.cli.dataset_options import Data, MmPerPx, PatientPattern, StoneClasses, load_cases
from kubnode.cli.errors import fail


def evaluate(
    data: Data,
    out: Annotated[Path, typer.Option(help="Where to write evaluation.json and report.html.")] = Path(
        "evaluation"
    ),
    model: Annotated[
        Path | None, typer.Option(help="A bundle's folder.", show_default="the shipped model")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The least score that makes a mark.", show_default="the model's own")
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
) -> None:
    """Score a model on labelled films, through the pipeline that the node serves."""
    from kubnode.analysis.bundle import BundleError, open_bundle, shipped_folder
    from kubnode.datasets import DatasetError, read_about
    from kubnode.evaluation import run

    if threshold is not None and not 0 < threshold < 1:
        fail(f"--threshold is {threshold:g}; it must be between 0 and 1")
    if min_contrast is not None and not math.isfinite(min_contrast):
        fail(f"--min-contrast is {min_contrast:g}; it must be a finite number")
    try:
        bundle = open_bundle(model or shipped_folder())  # before the films, which take minutes to check
        cases = load_cases(data, mm_per_px, patient_pattern, stone_class)
        results = run.evaluate(
            bundle.folder, cases, out, threshold=threshold, min_contrast=min_contrast, about=read_about(data)
        )
    except (BundleError, DatasetError) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
    _print(results)
    typer.echo(f"\nWrote {out / run.REPORT} and {out / run.FIGURES}")


def _print(results: Mapping[str, Any]) -> None:
    from kubnode.evaluation.headlines import cautions, headlines

    model, counts = results["model"], results["counts"]
    typer.echo(
        f"{model['name']} {model['version']} at threshold {model['threshold']:g}. "
        f"Films: {counts['films']}. Stones: {counts['stones']}. Intervals are 95%."
    )
    if results["about"]:
        typer.echo(results["about"])
    topics = headlines(results)
    width = max(len(figure.name) for figures in topics.values() for figure in figures)
    for topic, figures in topics.items():
        typer.secho(f"\n{topic}", bold=True)
        for figure in figures:
            typer.echo(f"  {figure.name:{width}}  {figure.value:8}  {figure.interval:14}  {figure.basis}")
    for caution in cautions(results):
        typer.secho(f"Warning: {caution}", fg="yellow", err=True)
