"""`kubnode train ct-paper` and `kubnode experiment ct-paper`. Light to import."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import fail, grouped
from kubnode.cli.dataset_options import Data, PatientPattern, StoneClasses, UnmarkedIsNormal, load_ct_cases

from ...common.options import Pretraining, Work, work_folder
from .settings import CtPaperSettings

if TYPE_CHECKING:
    from .dataset import Fold
    from .trainer import CtPaperTrainer


@dataclass(frozen=True)
class CtPaperOptions:
    data: Data
    out: Annotated[Path, typer.Option(help="The folder to write to.")]
    work: Work = None
    patient_pattern: PatientPattern = None
    stone_class: StoneClasses = None
    unmarked_is_normal: UnmarkedIsNormal = False


@grouped
def train_ct_paper(options: CtPaperOptions, plan: CtPaperSettings, pretraining: Pretraining) -> None:
    """Train the CT paper's classifier into a bundle: SimCLR, then fine-tuning. Run it again to resume."""
    from kubnode.inference.bundle import open_bundle, shipped_folder

    base = open_bundle(shipped_folder("ct"))
    if options.out.resolve() == base.folder.resolve():
        fail(f"{options.out} is the bundle that the anatomy network is copied from; give --out a new folder")
    trainer, folds = _prepare(options, plan, pretraining)
    from .recipe import train_bundle

    bundle = train_bundle(trainer, folds[0], base, options.out)
    typer.echo(f"The bundle is in {bundle.folder}. {trainer.work} can be deleted.")


@grouped
def experiment_ct_paper(options: CtPaperOptions, plan: CtPaperSettings, pretraining: Pretraining) -> None:
    """Compare random, ImageNet and SimCLR initialisation on folds by patient. Run it again to resume."""
    trainer, folds = _prepare(options, plan, pretraining, for_figures=True)
    from .experiment import compare, write_report

    typer.echo(write_report(options.out, trainer, compare(trainer, folds)))
    typer.echo(f"The tables and plots are in {options.out}. {trainer.work} can be deleted.")


def _prepare(
    options: CtPaperOptions, plan: CtPaperSettings, pretraining: Pretraining, *, for_figures: bool = False
) -> tuple[CtPaperTrainer, list[Fold]]:
    """Keras is imported last, so that a fault in the data shows quickly."""
    from .dataset import build_dataset, split

    cases = load_ct_cases(
        options.data, None, options.patient_pattern, options.stone_class, options.unmarked_is_normal
    )
    work = work_folder(options.out, options.work)
    dataset = build_dataset(cases, plan.size_px, work)
    typer.echo(dataset.describe(dataset.samples))
    folds = split(dataset.samples, plan.folds, plan.seed, for_figures=for_figures)
    from .trainer import CtPaperTrainer

    return CtPaperTrainer(dataset, plan, pretraining, work), folds
