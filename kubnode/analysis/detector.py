"""What every kind of stone detector gives: candidates on the working film."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from kubnode.analysis.anatomy import Anatomy
from kubnode.analysis.filters import Image, as_image, grow
from kubnode.analysis.working import WorkingFilm
from kubnode.geometry import Mask

MARGIN_PX = 2
STAGHORN_MM2 = 300.0  # the least area of its largest piece
NECK_MM = 4.0  # the longest that may be too thin to show


@dataclass(frozen=True, eq=False)
class Candidate:
    top: int
    left: int
    probability: Image  # a box around it, 0.5 at its outline
    score: float

    @property
    def mask(self) -> Mask:
        return Mask.of(self.probability >= 0.5, self.top, self.left)


class Detector(Protocol):
    @property
    def spacing_mm(self) -> float: ...

    @property
    def lowest_mm(self) -> float:
        """How far down the atlas it looks."""

    def detect(self, working: WorkingFilm, anatomy: Anatomy) -> list[Candidate]: ...


def join_branches(probability: Image, spacing_mm: float) -> Image:
    """Bridge the short gaps around a very large piece, since a staghorn is one stone."""
    inside = probability >= 0.5
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(inside.astype(np.uint8))
    large = 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] * spacing_mm**2 >= STAGHORN_MM2)
    reach_px = NECK_MM / spacing_mm
    joined = probability.copy()
    for piece in large:
        left, top, width, height = boxes[piece, :4]
        margin = round(3 * reach_px)
        box = np.s_[
            max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin
        ]
        trunk = pieces[box] == piece
        near_trunk = grow(trunk, reach_px)
        closed = ~grow(~grow(inside[box], reach_px), reach_px)
        branches = inside[box] & ~trunk & near_trunk
        bridges = closed & near_trunk & grow(branches, reach_px)
        joined[box] = np.maximum(joined[box], 0.6 * bridges)
    return joined


def candidates(probability: Image, scores: Image | None = None, smallest_px: int = 3) -> list[Candidate]:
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
