"""The paper's augmentation, and batches that are balanced by class, side and patient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image

from .dataset import SliceDataset, SliceSample
from .settings import BRIGHTNESS, ROTATION_DEGREES


def augmented(view: NDArray[np.float16], rng: np.random.Generator) -> Image:
    """After a random flip, rotation and change of brightness."""
    size, source = len(view), as_image(view[:, ::-1] if rng.random() < 0.5 else view)
    turn = cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, rng.uniform(-ROTATION_DEGREES, ROTATION_DEGREES), 1)
    # Cubic, since linear would blur the training views, but not those at inference.
    turned = cv2.warpAffine(
        source, turn, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return as_image(turned + rng.uniform(-BRIGHTNESS, BRIGHTNESS))


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws views at random. Each has its row in the dataset, its label and its probability."""

    rows: NDArray[np.int64]
    positive: NDArray[np.bool_]
    probabilities: NDArray[np.float64]

    @classmethod
    def balanced(cls, samples: Sequence[SliceSample]) -> Sampler:
        """Balanced by class and side, so that the network cannot learn which side has more stones."""
        return cls._of(
            samples, [(sample.side, mark) for sample in samples for mark in sample.positive.tolist()]
        )

    @classmethod
    def by_patient(cls, samples: Sequence[SliceSample]) -> Sampler:
        """Balanced by patient only."""
        return cls._of(samples, [None for sample in samples for _ in sample.rows])

    @classmethod
    def _of(cls, samples: Sequence[SliceSample], kinds: Sequence[Hashable]) -> Sampler:
        """The kinds of view are equally likely, and within a kind so are the patients."""
        keys = list(zip(kinds, (sample.group for sample in samples for _ in sample.rows), strict=True))
        views = Counter(keys)
        patients = Counter(kind for kind, _ in views)
        probabilities = np.array([1 / (len(patients) * patients[key[0]] * views[key]) for key in keys])
        rows = np.concatenate([sample.rows for sample in samples])
        return cls(rows, np.concatenate([sample.positive for sample in samples]), probabilities)

    def pick(self, count: int, rng: np.random.Generator) -> tuple[list[int], Image]:
        drawn = rng.choice(len(self.rows), count, p=self.probabilities)
        return self.rows[drawn].tolist(), as_image(self.positive[drawn])[:, None]


@dataclass(frozen=True)
class Batches:
    dataset: SliceDataset
    sampler: Sampler
    size: int

    def __call__(self, rng: np.random.Generator) -> tuple[Image, Image]:
        rows, labels = self.sampler.pick(self.size, rng)
        return np.stack([augmented(self.dataset.views[row], rng) for row in rows])[..., None], labels
