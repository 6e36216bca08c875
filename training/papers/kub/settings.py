"""The paper's settings, as values. Light to import."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

WINDOW_PX = 100
# The paper gives none of these three.
STRIDE_PX = 50
CLAHE_LIMIT = 2.0
SPACING_MM = 0.15

# Stones in the paper's three sets; each set has as many crops again without one.
TRAINING_STONES, VALIDATION_STONES, TEST_STONES = 388, 97, 185
VALIDATION_SHARE = VALIDATION_STONES / (TRAINING_STONES + VALIDATION_STONES)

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


@dataclass(frozen=True)
class ClassifierTraining:
    """The paper's Table 2."""

    backbone: ClassifierBackbone = ClassifierBackbone.INCEPTION_RESNET_V2
    epochs: int = 50
    steps: int | None = None  # in an epoch; by default, enough for one pass over the crops
    rate: float = 1e-3
    imagenet: bool = True
    augment: bool = True
    batch: int = 16

    def rate_after(self, history: Mapping[str, Sequence[float]]) -> float:
        rate, best, waited = self.rate, math.inf, 0
        for loss in history.get("val_loss", ()):
            best, waited = (loss, 0) if loss < best else (best, waited + 1)
            if waited == PATIENCE:
                rate, waited = rate / 2, 0
        return rate


@dataclass(frozen=True)
class SegmenterTraining:
    """The paper's Table 8."""

    backbone: SegmenterBackbone = SegmenterBackbone.RESNET34
    epochs: int = 100
    steps: int | None = None
    rate: float = 1e-4
    imagenet: bool = True
    loss: Loss = Loss.FOCAL_JACCARD
    batch: int = 8


@dataclass(frozen=True)
class SharedSettings:
    """The settings that the classifier and the U-Net share."""

    work: Path
    spacing_mm: float = SPACING_MM
    embedded: int = TRAINING_STONES
    seed: int = 0

    def to_embed(self, published: int) -> int:
        """For a held-out set: in the paper's proportion to the training set, and no more than it had."""
        return min(published, math.ceil(published * self.embedded / TRAINING_STONES))
