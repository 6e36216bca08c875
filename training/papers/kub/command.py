"""`kubnode train kub-paper` and `kubnode experiment kub-paper`. Light to import."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubnode.cli.common import fail, grouped
from kubnode.cli.dataset_options import (
    Data,
    MmPerPx,
    PatientPattern,
    StoneClasses,
    UnmarkedIsNormal,
    load_kub_cases,
)

from ...common.options import Panel, Pretraining, Seed, Work, work_folder
from ...refit.command import SHIPPED
from .settings import (
    ClassifierBackbone,
    ClassifierTraining,
    Loss,
    SegmenterBackbone,
    SegmenterTraining,
    SharedSettings,
)

if TYPE_CHECKING:
    from kubnode.inference.bundle import Bundle

    from .sources import CropSource


def _one_of(panel: Panel, choices: Iterable[str], more: str = "") -> Any:
    return panel.option(help=f"One of {', '.join(choices)}.{more}", metavar="NAME")


_CLASSIFIER, _SEGMENTER = Panel("Classifier"), Panel("U-Net")
_SEVERAL = " Repeatable. By default, the first two."

Base = Annotated[
    str,
    typer.Option("--from", help="The bundle to take the anatomy network from.", metavar="BUNDLE"),
]
Scale = Annotated[
    float, typer.Option(min=0.05, max=1.0, metavar="MM", help="Pixel spacing of the networks' input.")
]
Embedded = Annotated[
    int, typer.Option(min=0, metavar="N", help="Stones to embed in the training films that have none.")
]
ImageNet = Annotated[bool, typer.Option(help="Start from ImageNet weights, from the Hugging Face hub.")]
UnlabelledFolder = Annotated[
    Path | None, typer.Option(help="Films without labels, on which SimCLR first pretrains the classifier.")
]


@dataclass(frozen=True)
class KubPaperOptions:
    """The options of both commands."""

    data: Data
    out: Annotated[Path, typer.Option(help="The folder to write to.")]
    work: Work = None
    base: Base = SHIPPED
    working_mm_per_px: Scale = SharedSettings.spacing_mm
    embedded_stones: Embedded = SharedSettings.embedded
    seed: Seed = SharedSettings.seed
    imagenet: ImageNet = True
    classifier_epochs: Annotated[int, _CLASSIFIER.epochs] = ClassifierTraining.epochs
    classifier_steps: Annotated[int | None, _CLASSIFIER.steps] = None
    classifier_rate: Annotated[float, _CLASSIFIER.rate] = ClassifierTraining.rate
    segmenter_epochs: Annotated[int, _SEGMENTER.epochs] = SegmenterTraining.epochs
    segmenter_steps: Annotated[int | None, _SEGMENTER.steps] = None
    segmenter_rate: Annotated[float, _SEGMENTER.rate] = SegmenterTraining.rate
    mm_per_px: MmPerPx = None
    patient_pattern: PatientPattern = None
    stone_class: StoneClasses = None
    unmarked_is_normal: UnmarkedIsNormal = False

    def classifier(self, backbone: ClassifierBackbone) -> ClassifierTraining:
        schedule = self.classifier_epochs, self.classifier_steps, self.classifier_rate
        return ClassifierTraining(backbone, *schedule, self.imagenet)

    def segmenter(self, backbone: SegmenterBackbone) -> SegmenterTraining:
        schedule = self.segmenter_epochs, self.segmenter_steps, self.segmenter_rate
        return SegmenterTraining(backbone, *schedule, self.imagenet)

    def shared(self) -> SharedSettings:
        work = work_folder(self.out, self.work)
        return SharedSettings(work, self.working_mm_per_px, self.embedded_stones, self.seed)

    def anatomy(self) -> Bundle:
        from kubnode.inference.bundle import open_bundle, shipped_folder

        return open_bundle(shipped_folder("kub") if self.base == SHIPPED else Path(self.base))

    def sources(self, held_out: int) -> list[list[CropSource]]:
        from ...kub.corpus import is_public
        from .sources import case_sources, public_sources

        if is_public(self.data):
            return public_sources(self.data, held_out)
        anatomy = self.anatomy()
        cases = load_kub_cases(
            self.data, self.mm_per_px, self.patient_pattern, self.stone_class, self.unmarked_is_normal
        )
        return case_sources(cases, anatomy, held_out, self.seed)


@grouped
def train_kub_paper(
    *,
    options: KubPaperOptions,
    classifier: Annotated[
        ClassifierBackbone, _one_of(_CLASSIFIER, ClassifierBackbone)
    ] = ClassifierTraining.backbone,
    augment: Annotated[
        bool, _CLASSIFIER.option(help="Rotate, shift, flip and zoom each crop.")
    ] = ClassifierTraining.augment,
    segmenter: Annotated[
        SegmenterBackbone, _one_of(_SEGMENTER, SegmenterBackbone)
    ] = SegmenterTraining.backbone,
    loss: Annotated[Loss, _one_of(_SEGMENTER, Loss)] = SegmenterTraining.loss,
    unlabelled: UnlabelledFolder = None,
    pretraining: Pretraining,
) -> None:
    """Train the KUB paper's classifier and U-Net into a bundle. Run it again to resume."""
    from kubnode.datasets import DatasetOptions, read_dataset

    from .pretraining import UnlabelledFilms

    anatomy, films = options.anatomy(), None
    if options.out.resolve() == anatomy.folder.resolve():
        fail(f"{options.out} is the bundle that the anatomy network is copied from; give --out a new folder")
    if unlabelled:
        reading = DatasetOptions(options.mm_per_px, options.patient_pattern, unlabelled=True)
        films = UnlabelledFilms(read_dataset(unlabelled, reading), pretraining)
    elif pretraining != Pretraining():
        fail("the --pretrain options need films to pretrain on; name their folder with --unlabelled")
    sources, shared = options.sources(held_out=1), options.shared()
    from .recipe import train_bundle

    plans = (
        replace(options.classifier(classifier), augment=augment),
        replace(options.segmenter(segmenter), loss=loss),
    )
    bundle = train_bundle(sources, anatomy, shared, *plans, options.out, films)
    typer.echo(f"The bundle is in {bundle.folder}. {shared.work} can be deleted.")


@grouped
def experiment_kub_paper(
    options: KubPaperOptions,
    classifier: Annotated[
        list[ClassifierBackbone] | None, _one_of(_CLASSIFIER, ClassifierBackbone, _SEVERAL)
    ] = None,
    segmenter: Annotated[
        list[SegmenterBackbone] | None, _one_of(_SEGMENTER, SegmenterBackbone, _SEVERAL)
    ] = None,
) -> None:
    """Make the KUB paper's comparisons, as tables and learning curves. Run it again to resume."""
    sources, shared = options.sources(held_out=2), options.shared()
    from .experiment import compare

    classifiers = [options.classifier(name) for name in classifier or list(ClassifierBackbone)[:2]]
    segmenters = [options.segmenter(name) for name in segmenter or list(SegmenterBackbone)[:2]]
    typer.echo(compare(sources, shared, classifiers, segmenters, options.out))
    typer.echo(f"The tables and plots are in {options.out}. {shared.work} can be deleted.")
