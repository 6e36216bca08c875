"""The paper's augmentation, and batches in which only a stone tells the classes apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image

from .corpus import Corpus, SliceSample
from .settings import BRIGHTNESS, TURN_DEGREES


def augmented(view: NDArray[np.float16], rng: np.random.Generator) -> Image:
    """After a random flip, turn and change of brightness."""
    size, source = len(view), as_image(view[:, ::-1] if rng.random() < 0.5 else view)
    turn = cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, rng.uniform(-TURN_DEGREES, TURN_DEGREES), 1)
    # Cubic, since linear would blur every training view and no served one.
    turned = cv2.warpAffine(
        source, turn, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return as_image(turned + rng.uniform(-BRIGHTNESS, BRIGHTNESS))


@dataclass(frozen=True, eq=False)
class Draws:
    """Views of a corpus, each with its label and its chance to be drawn."""

    rows: NDArray[np.int64]
    marked: NDArray[np.bool_]
    chances: NDArray[np.float64]

    @classmethod
    def balanced(cls, samples: Sequence[SliceSample]) -> Draws:
        """Each class is as likely on each side, or the side that more stones lie on could be learnt."""
        return cls._of(
            samples, [(sample.side, mark) for sample in samples for mark in sample.marked.tolist()]
        )

    @classmethod
    def blind(cls, samples: Sequence[SliceSample]) -> Draws:
        """The labels have no say."""
        return cls._of(samples, [None for sample in samples for _ in sample.rows])

    @classmethod
    def _of(cls, samples: Sequence[SliceSample], kinds: Sequence[Hashable]) -> Draws:
        """The kinds of view are equally likely, and within a kind so are the patients."""
        keys = list(zip(kinds, (sample.group for sample in samples for _ in sample.rows), strict=True))
        views = Counter(keys)
        patients = Counter(kind for kind, _ in views)
        chances = np.array([1 / (len(patients) * patients[key[0]] * views[key]) for key in keys])
        rows = np.concatenate([sample.rows for sample in samples])
        return cls(rows, np.concatenate([sample.marked for sample in samples]), chances)

    def pick(self, count: int, rng: np.random.Generator) -> tuple[list[int], Image]:
        drawn = rng.choice(len(self.rows), count, p=self.chances)
        return self.rows[drawn].tolist(), as_image(self.marked[drawn])[:, None]


@dataclass(frozen=True)
class Batches:
    corpus: Corpus
    draws: Draws
    size: int

    def __call__(self, rng: np.random.Generator) -> tuple[Image, Image]:
        rows, labels = self.draws.pick(self.size, rng)
        return np.stack([augmented(self.corpus.views[row], rng) for row in rows])[..., None], labels
