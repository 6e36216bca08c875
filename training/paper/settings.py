"""The paper's settings, as values. Light to import."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

WINDOW_PX = 100
# The paper gives none of these three.
STRIDE_PX = 50
CLAHE_LIMIT = 2.0
SPACING_MM = 0.15

PATIENCE = 5  # epochs without a better validation loss, after which the classifier's rate is halved


class ClassifierBackbone(StrEnum):
    INCEPTION_RESNET_V2 = "inception_resnet_v2"
    RESNET50 = "resnet50"
    RESNET18 = "resnet18"
    TINY = "tiny"


class SegmenterBackbone(StrEnum):
    RESNET34 = "resnet34"
    RESNET50 = "resnet50"
    RESNET18 = "resnet18"
    TINY = "tiny"


class Loss(StrEnum):
    BCE_DICE = "bce_dice"
    BCE_JACCARD = "bce_jaccard"
    FOCAL_DICE = "focal_dice"
    FOCAL_JACCARD = "focal_jaccard"


IMAGENET = {
    "inception_resnet_v2": "timm/inception_resnet_v2.tf_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}


@dataclass(frozen=True)
class ClassifierPlan:
    """The paper's Table 2."""

    backbone: ClassifierBackbone = ClassifierBackbone.INCEPTION_RESNET_V2
    epochs: int = 50
    batch: int = 16
    rate: float = 1e-3
    augment: bool = True
    imagenet: bool = True
    steps: int | None = None  # in an epoch; by default, enough for one pass over the crops

    def rate_after(self, history: Mapping[str, Sequence[float]]) -> float:
        rate, best, waited = self.rate, math.inf, 0
        for loss in history.get("val_loss", ()):
            best, waited = (loss, 0) if loss < best else (best, waited + 1)
            if waited == PATIENCE:
                rate, waited = rate / 2, 0
        return rate


@dataclass(frozen=True)
class SegmenterPlan:
    """The paper's Table 8."""

    backbone: SegmenterBackbone = SegmenterBackbone.RESNET34
    epochs: int = 100
    batch: int = 8
    rate: float = 1e-4
    loss: Loss = Loss.FOCAL_JACCARD
    imagenet: bool = True
    steps: int | None = None
