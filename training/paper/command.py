"""`kubnode train kub-paper` and `kubnode experiment kub-paper`. Light to import."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubnode.cli.dataset_options import Data, MmPerPx, PatientPattern, StoneClasses, load_cases
from kubnode.cli.errors import fail

from ..kub.command import SHIPPED
from ..options import Seed, Work, work_folder
from .settings import ClassifierBackbone, ClassifierPlan, Loss, SegmenterBackbone, SegmenterPlan, Setup

if TYPE_CHECKING:
    from kubnode.analysis.bundle import Bundle

    from .sources import Source


def _of_classifier(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Classifier", **options)


def _of_segmenter(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="U-Net", **options)


def _one_of(choices: Iterable[str]) -> str:
    return f"One of {', '.join(choices)}."


_SEVERAL = " Repeatable. By default, the first two."
_STEPS = "Steps in an epoch. By default, one pass over the crops."

Base = Annotated[
    str,
    typer.Option("--from", help="The bundle whose anatomy network finds the bones.", metavar="BUNDLE"),
]
Scale = Annotated[
    float, typer.Option(min=0.05, max=1.0, metavar="MM", help="The scale at which the networks see a film.")
]
Embedded = Annotated[
    int, typer.Option(min=0, metavar="N", help="Stones to embed in the training films that have none.")
]
ImageNet = Annotated[bool, typer.Option(help="Start from ImageNet weights, from the Hugging Face hub.")]
ClassifierEpochs = Annotated[int, _of_classifier("Epochs.", min=1, metavar="N")]
ClassifierSteps = Annotated[int | None, _of_classifier(_STEPS, min=1, metavar="N")]
ClassifierRate = Annotated[float, _of_classifier("The first learning rate.", min=1e-8, metavar="RATE")]
SegmenterEpochs = Annotated[int, _of_segmenter("Epochs.", min=1, metavar="N")]
SegmenterSteps = Annotated[int | None, _of_segmenter(_STEPS, min=1, metavar="N")]
SegmenterRate = Annotated[float, _of_segmenter("The learning rate.", min=1e-8, metavar="RATE")]


def train_kub_paper(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the bundle.")],
    work: Work = None,
    base: Base = SHIPPED,
    working_mm_per_px: Scale = Setup.spacing_mm,
    embedded_stones: Embedded = Setup.embedded,
    seed: Seed = Setup.seed,
    imagenet: ImageNet = True,
    classifier: Annotated[
        ClassifierBackbone, _of_classifier(_one_of(ClassifierBackbone), metavar="NAME")
    ] = ClassifierPlan.backbone,
    augment: Annotated[
        bool, _of_classifier("Turn, shift, flip and zoom each crop.")
    ] = ClassifierPlan.augment,
    classifier_epochs: ClassifierEpochs = ClassifierPlan.epochs,
    classifier_steps: ClassifierSteps = None,
    classifier_rate: ClassifierRate = ClassifierPlan.rate,
    segmenter: Annotated[
        SegmenterBackbone, _of_segmenter(_one_of(SegmenterBackbone), metavar="NAME")
    ] = SegmenterPlan.backbone,
    loss: Annotated[Loss, _of_segmenter(_one_of(Loss), metavar="NAME")] = SegmenterPlan.loss,
    segmenter_epochs: SegmenterEpochs = SegmenterPlan.epochs,
    segmenter_steps: SegmenterSteps = None,
    segmenter_rate: SegmenterRate = SegmenterPlan.rate,
    mm_per_px: MmPerPx = None,
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
) -> None:
    """Train the KUB paper's classifier and U-Net into a bundle. Run it again to resume."""
    anatomy = _open(base)
    if out.resolve() == anatomy.folder.resolve():
        fail(f"{out} holds the bundle that lends its anatomy network; give --out a new folder")
    sources = _sources(data, mm_per_px, patient_pattern, stone_class, base, held_out=1, seed=seed)
    setup = Setup(work_folder(out, work), working_mm_per_px, embedded_stones, seed)
    from .recipe import train_paper

    bundle = train_paper(
        sources,
        anatomy,
        setup,
        ClassifierPlan(classifier, classifier_epochs, classifier_steps, classifier_rate, imagenet, augment),
        SegmenterPlan(segmenter, segmenter_epochs, segmenter_steps, segmenter_rate, imagenet, loss),
        out,
    )
    typer.echo(f"The bundle is in {bundle.folder}. {setup.work} can be deleted.")


def experiment_kub_paper(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the tables and plots.")],
    work: Work = None,
    base: Base = SHIPPED,
    working_mm_per_px: Scale = Setup.spacing_mm,
    embedded_stones: Embedded = Setup.embedded,
    seed: Seed = Setup.seed,
    imagenet: ImageNet = True,
    classifier: Annotated[
        list[ClassifierBackbone] | None,
        _of_classifier(_one_of(ClassifierBackbone) + _SEVERAL, metavar="NAME"),
    ] = None,
    classifier_epochs: ClassifierEpochs = ClassifierPlan.epochs,
    classifier_steps: ClassifierSteps = None,
    classifier_rate: ClassifierRate = ClassifierPlan.rate,
    segmenter: Annotated[
        list[SegmenterBackbone] | None,
        _of_segmenter(_one_of(SegmenterBackbone) + _SEVERAL, metavar="NAME"),
    ] = None,
    segmenter_epochs: SegmenterEpochs = SegmenterPlan.epochs,
    segmenter_steps: SegmenterSteps = None,
    segmenter_rate: SegmenterRate = SegmenterPlan.rate,
    mm_per_px: MmPerPx = None,
    patient_pattern: PatientPattern = None,
    stone_class: StoneClasses = None,
) -> None:
    """Make the KUB paper's comparisons, as tables and learning curves. Run it again to resume."""
    sources = _sources(data, mm_per_px, patient_pattern, stone_class, base, held_out=2, seed=seed)
    setup = Setup(work_folder(out, work), working_mm_per_px, embedded_stones, seed)
    from .experiment import compare

    classifiers = [
        ClassifierPlan(backbone, classifier_epochs, classifier_steps, classifier_rate, imagenet)
        for backbone in classifier or (ClassifierBackbone.INCEPTION_RESNET_V2, ClassifierBackbone.RESNET50)
    ]
    segmenters = [
        SegmenterPlan(backbone, segmenter_epochs, segmenter_steps, segmenter_rate, imagenet)
        for backbone in segmenter or (SegmenterBackbone.RESNET34, SegmenterBackbone.RESNET50)
    ]
    typer.echo(compare(sources, setup, classifiers, segmenters, out))
    typer.echo(f"The tables and plots are in {out}. {setup.work} can be deleted.")


def _open(base: str) -> Bundle:
    from kubnode.analysis.bundle import open_bundle, shipped_folder

    return open_bundle(shipped_folder() if base == SHIPPED else Path(base))


def _sources(
    data: Path,
    mm_per_px: float | None,
    patient_pattern: str | None,
    stone_classes: list[str] | None,
    base: str,
    *,
    held_out: int,
    seed: int,
) -> list[list[Source]]:
    from ..kub.corpus import is_public
    from .sources import case_sources, public_sources

    if is_public(data):
        return public_sources(data, held_out)
    anatomy = _open(base)
    return case_sources(load_cases(data, mm_per_px, patient_pattern, stone_classes), anatomy, held_out, seed)
