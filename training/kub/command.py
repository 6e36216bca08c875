"""`kubnode train kub`, and the test set and folds of its model. Imports no TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.common import fail
from kubnode.cli.dataset_options import (
    Data,
    MmPerPx,
    PatientPattern,
    StoneClasses,
    UnmarkedIsNormal,
    load_kub_cases,
)

from ..common.options import Seed, Work, check_identity, work_folder
from ..refit.command import SHIPPED
from .settings import CONTINUING, FINE_TUNING, KubRecipeSettings

Public = Annotated[Path, typer.Option("--data", help="The public data: the folder that holds radiographs/.")]
Labels = Annotated[
    Path | None,
    typer.Option("--labels", help="A folder with films.json and split.csv, in place of the project's."),
]
Steps = Annotated[
    int | None,
    typer.Option(
        min=1,
        help=f"Stone network steps: {KubRecipeSettings.stone_steps}, "
        f"or with --from {FINE_TUNING.stone_steps} ({CONTINUING.stone_steps} on the public data).",
    ),
]
AnatomySteps = Annotated[int, typer.Option(min=1, help="Steps for the anatomy network, without --from.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Scenes in a step.")]
Workers = Annotated[
    int, typer.Option(min=0, help="Processes that prepare batches. With a GPU, give most of the cores.")
]
Small = Annotated[
    bool, typer.Option("--small", help="Tiny networks with no download, to try the recipe out.")
]


def train_kub(
    data: Data,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the bundle. Without --from, models/kub.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="BUNDLE", help=f'Fine-tune this bundle on --data: a folder, or "{SHIPPED}".'
        ),
    ] = None,
    work: Work = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name in results: kub, or with --from kub-site.")
    ] = None,
    version: Annotated[str, typer.Option(help="The model's version in results.")] = "1",
    steps: Steps = None,
    anatomy_steps: AnatomySteps = KubRecipeSettings.anatomy_steps,
    batch_size: BatchSize = KubRecipeSettings.batch_size,
    seed: Seed = KubRecipeSettings.seed,
    workers: Workers = KubRecipeSettings.workers,
    small: Small = False,
    label_folder: Labels = None,
    mm_per_px: MmPerPx = None,
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
    unmarked_is_normal: UnmarkedIsNormal = False,
) -> None:
    """Train the default KUB model, or fine-tune it on your own films. Run it again to resume."""
    from kubnode.inference.bundle import open_bundle, shipped_folder

    from .corpus import is_public, public_films

    on_site = base is not None and not is_public(data)
    name = name or ("kub-site" if on_site else "kub")
    check_identity(name, version)
    if base and (small or (on_site and label_folder) or anatomy_steps != KubRecipeSettings.anatomy_steps):
        fail("--small, --labels and --anatomy-steps are for training from the start, not with --from")
    defaults = FINE_TUNING if on_site else CONTINUING if base else KubRecipeSettings()
    settings = replace(
        defaults,
        stone_steps=steps or defaults.stone_steps,
        anatomy_steps=anatomy_steps,
        batch_size=batch_size,
        seed=seed,
        workers=workers,
        small=small,
    )
    parent = open_bundle(shipped_folder("kub") if base == SHIPPED else Path(base)) if base else None
    if parent and (out is None or out.resolve() == parent.folder.resolve()):
        fail("with --from, give --out a new folder for the fine-tuned bundle")
    if not on_site:
        films = public_films(data, label_folder)
        work = work_folder(out, work) if out else work or Path("runs/kub")
        from .recipe import train_public

        bundle = train_public(
            films, settings, out or Path("models/kub"), work, name=name, version=version, parent=parent
        )
    else:
        assert parent and out
        cases = load_kub_cases(data, mm_per_px, patient_pattern, stone_class, unmarked_is_normal)
        work = work_folder(out, work)
        from .recipe import fine_tune

        bundle = fine_tune(cases, parent, settings, out, work, name=name, version=version)
    typer.echo(f"The bundle is in {bundle.folder}, with a threshold of {bundle.manifest.threshold:g}.")
    typer.echo(f"{work} holds checkpoints, copies of the films and the validation report; it can be deleted.")


def kub_folds(
    data: Public,
    out: Annotated[Path, typer.Option(help="The folder for the reports.")],
    model: Annotated[
        Path | None, typer.Option(help="A bundle that `train kub` made, in place of the shipped one.")
    ] = None,
    work: Work = None,
    steps: Annotated[
        int, typer.Option(min=1, help="Steps for the stone network.")
    ] = KubRecipeSettings.stone_steps,
    anatomy_steps: AnatomySteps = KubRecipeSettings.anatomy_steps,
    batch_size: BatchSize = KubRecipeSettings.batch_size,
    workers: Workers = KubRecipeSettings.workers,
    small: Small = False,
    label_folder: Labels = None,
) -> None:
    """Count marks and skips on every real film, in two folds by patient. It trains a second model."""
    from kubnode.inference.bundle import open_bundle, shipped_folder

    from .corpus import public_films

    films, first = public_films(data, label_folder), open_bundle(model or shipped_folder("kub"))
    work = work_folder(out, work)
    settings = KubRecipeSettings(
        stone_steps=steps, anatomy_steps=anatomy_steps, batch_size=batch_size, workers=workers, small=small
    )
    from .folds import score_folds, swapped
    from .recipe import train_public

    second = train_public(swapped(films), settings, work / "bundle", work, name="kub-fold", version="1")
    score_folds(films, first, second, out, work)
    typer.echo(f"The report of both folds is in {out}, and that of each in a folder there.")


def kub_test_set(
    data: Public,
    out: Annotated[Path, typer.Option(help="A new folder for the dataset.")],
    label_folder: Labels = None,
) -> None:
    """Write the frozen KUB test set, as a dataset for `kubnode evaluate`."""
    from ..data.kub import TEST
    from .corpus import public_films
    from .test_set import REAL_CONTRAST, write_test_set

    if out.exists() and any(out.iterdir()):
        fail(f"{out} is not empty; give --out a new folder")
    write_test_set(
        [film for film in public_films(data, label_folder) if film.part == TEST], out, for_test=True
    )
    typer.echo(f"The test set is in {out}. Evaluate it with --min-contrast {REAL_CONTRAST[0]}.")
