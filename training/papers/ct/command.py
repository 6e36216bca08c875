"""`kubnode train ct-paper` and `kubnode experiment ct-paper`. Light to import."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import fail, grouped
from kubnode.cli.dataset_options import Data, PatientPattern, StoneClasses, load_ct_cases

from ...common.options import Pretraining, Work, work_folder
from .settings import CtPaperPlan

if TYPE_CHECKING:
    from .corpus import Fold
    from .trainer import Trainer


@dataclass(frozen=True)
class Folders:
    data: Data
    out: Annotated[Path, typer.Option(help="The folder to write to.")]
    work: Work = None
    patient_pattern: PatientPattern = None
    stone_class: StoneClasses = None


@grouped
def train_ct_paper(folders: Folders, plan: CtPaperPlan, pretraining: Pretraining) -> None:
    """Train the CT paper's classifier into a bundle: SimCLR, then fine-tuning. Run it again to resume."""
    from kubnode.inference.bundle import open_bundle, shipped_folder

    base = open_bundle(shipped_folder("ct"))
    if folders.out.resolve() == base.folder.resolve():
        fail(f"{folders.out} holds the bundle that lends its anatomy network; give --out a new folder")
    trainer, folds = _prepare(folders, plan, pretraining)
    from .recipe import train_paper

    bundle = train_paper(trainer, folds[0], base, folders.out)
    typer.echo(f"The bundle is in {bundle.folder}. {trainer.work} can be deleted.")


@grouped
def experiment_ct_paper(folders: Folders, plan: CtPaperPlan, pretraining: Pretraining) -> None:
    """Compare random, ImageNet and self-supervised starts on folds by patient. Run it again to resume."""
    trainer, folds = _prepare(folders, plan, pretraining)
    from .experiment import compare
    from .report import write_report

    typer.echo(write_report(folders.out, trainer, compare(trainer, folds)))
    typer.echo(f"The tables and plots are in {folders.out}. {trainer.work} can be deleted.")


def _prepare(folders: Folders, plan: CtPaperPlan, pretraining: Pretraining) -> tuple[Trainer, list[Fold]]:
    """Keras is imported last, so that a fault in the data shows quickly."""
    from .corpus import read_corpus, split

    cases = load_ct_cases(folders.data, None, folders.patient_pattern, folders.stone_class)
    work = work_folder(folders.out, folders.work)
    corpus = read_corpus(cases, plan.size_px, work)
    typer.echo(corpus.describe(corpus.samples))
    folds = split(corpus.samples, plan.folds, plan.seed)
    from .trainer import Trainer

    return Trainer(corpus, plan, pretraining, work), folds
