"""`kubnode experiment pairs`. Imports no TensorFlow."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

TEST_SERIES = "hcc-noncontrast"
ABOUT = "These pairs are simulated: both images come from one real image, and the stones are embedded."


def experiment_pairs(
    data: Annotated[Path, typer.Option(help="The public data: the folder with radiographs/ and ct-series/.")],
    out: Annotated[Path, typer.Option(help="The folder for pairs.json.")],
    model: Annotated[
        Path | None, typer.Option(help="A KUB or CT bundle, in place of the shipped one.")
    ] = None,
    validation: Annotated[
        bool, typer.Option(help="Use the validation patients' films, to measure a bundle's repeatability.")
    ] = False,
    seed: int = 0,
) -> None:
    """Score `kubnode compare` on simulated pairs of studies, of patients kept out of training."""
    from kubnode.pipeline.models import load_models_with
    from kubnode.report.text import model_entry

    from ..data.kub import TEST, VALIDATION
    from ..kub.corpus import public_films
    from .films import film_cases
    from .scoring import analyse, score
    from .series import series_cases

    models, part = load_models_with(model), VALIDATION if validation else TEST
    films = [film for film in public_films(data) if film.part == part]
    out.mkdir(parents=True, exist_ok=True)
    figures = {"about": ABOUT, "part": part, "seed": seed, "kub_model": model_entry(models.kub.identity)}
    figures["kub"] = score(analyse(film_cases(films, seed, for_test=not validation), models))
    if not validation:
        figures["ct_model"] = model_entry(models.ct.identity)
        figures["ct"] = score(analyse(series_cases(data, TEST_SERIES, seed), models))
    (out / "pairs.json").write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
    typer.echo(json.dumps(figures, indent=2))
