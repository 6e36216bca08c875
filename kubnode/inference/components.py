"""The connected components of a network's probability map."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kubnode.filters import Image, as_image, grow
from kubnode.geometry import Mask

MARGIN_PX = 2


@dataclass(frozen=True, eq=False)
class Candidate:
    top: int
    left: int
    probability: Image  # a box around it, 0.5 at its outline
    score: float
    view_logits: tuple[float, ...] = ()  # its logit when turned, scaled or mirrored

    @property
    def mask(self) -> Mask:
        return Mask.of(self.probability >= 0.5, self.top, self.left)


def components(probability: Image, scores: Image | None = None, smallest_px: int = 3) -> list[Candidate]:
    """Each connected piece above 0.5, scored by the mean of `scores` (or of `probability`) over it."""
    scores = probability if scores is None else scores
    count, pieces, boxes, _ = cv2.connectedComponentsWithStats((probability >= 0.5).astype(np.uint8))
    found = []
    for piece in range(1, count):
        left, top, width, height, area = (int(value) for value in boxes[piece])
        if area < smallest_px:
            continue
        rows = slice(max(0, top - MARGIN_PX), top + height + MARGIN_PX)
        columns = slice(max(0, left - MARGIN_PX), left + width + MARGIN_PX)
        inside = pieces[rows, columns] == piece
        alone = as_image(probability[rows, columns] * grow(inside, 1.5))
        found.append(Candidate(rows.start, columns.start, alone, float(scores[rows, columns][inside].mean())))
    return found
