"""The paper's settings, as values and as options. Light to import."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from ...common.options import Panel, Seed

WINDOW_HU = (-200, 1000)
ROTATION_DEGREES = 10.0
BRIGHTNESS = 0.2  # in standard deviations of the slice; the paper gives no figure

_TUNING = Panel("Fine-tuning")


class Backbone(StrEnum):
    RESNET50 = "resnet50"
    RESNET34 = "resnet34"
    RESNET18 = "resnet18"
    TINY = "tiny"


class Strategy(StrEnum):
    RANDOM = "random"
    TRANSFER = "transfer"
    SSL = "ssl"


@dataclass(frozen=True)
class CtPaperSettings:
    """The paper does not give the batch, or how many of the four stages it froze."""

    backbone: Annotated[Backbone, typer.Option(metavar="NAME", help=f"One of {', '.join(Backbone)}.")] = (
        Backbone.RESNET50
    )
    size_px: Annotated[int, typer.Option(min=32, max=2048, metavar="N", help="Input size in pixels.")] = 512
    folds: Annotated[int, typer.Option(min=2, metavar="N", help="Cross-validation folds, by patient.")] = 5
    seed: Seed = 0
    imagenet: Annotated[
        bool, typer.Option(help="SimCLR starts from ImageNet weights, from the Hugging Face hub.")
    ] = True
    epochs: Annotated[int, _TUNING.epochs] = 30
    steps: Annotated[int | None, _TUNING.steps] = None
    rate: Annotated[float, _TUNING.rate] = 1e-4
    batch: Annotated[int, _TUNING.count("Images per step.", least=2)] = 16
    frozen_stages: Annotated[int, _TUNING.count("ResNet stages to freeze, of 4.", least=0, most=4)] = 3
