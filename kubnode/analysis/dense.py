"""The default detector: one pass of a compact network over the urinary zones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from kubnode.analysis import atlas
from kubnode.analysis.anatomy import Anatomy
from kubnode.analysis.bundle import DenseSettings
from kubnode.analysis.contrast import stone_channels
from kubnode.analysis.detector import Candidate, candidates, join_branches
from kubnode.analysis.filters import Image, as_image
from kubnode.analysis.prior import weigh
from kubnode.analysis.working import WorkingFilm

STRIDE_PX = 32  # the network's coarsest cell
MARGIN_MM = 20.0
LOWEST_SCORE = 0.02  # the network learns outlines only where a stone is at all likely


@dataclass(frozen=True)
class Dense:
    settings: DenseSettings
    network: Callable[[Image], list[Image]]

    @property
    def spacing_mm(self) -> float:
        return self.settings.spacing_mm

    @property
    def lowest_mm(self) -> float:
        return np.inf

    def detect(self, working: WorkingFilm, anatomy: Anatomy) -> list[Candidate]:
        places = anatomy.places_on(working.shape)
        rows, columns = self._region(places)
        channels = stone_channels(working.image, self.spacing_mm, self.settings.clahe_limit)[rows, columns]
        outline, scores = self._maps(channels)
        found = []
        for one in candidates(join_branches(outline * (scores > LOWEST_SCORE), self.spacing_mm), scores):
            mask = one.mask
            score = weigh(one.score, places[rows, columns][mask.box][mask.pixels], self.spacing_mm)
            found.append(Candidate(one.top + rows.start, one.left + columns.start, one.probability, score))
        return found

    def _region(self, places: Image) -> tuple[slice, slice]:
        zones = atlas.in_urinary_zones(places)
        left, top, width, height = cv2.boundingRect(zones.astype(np.uint8))
        margin = round(MARGIN_MM / self.spacing_mm)
        return slice(max(0, top - margin), top + height + margin), slice(
            max(0, left - margin), left + width + margin
        )

    def _maps(self, channels: Image) -> tuple[Image, Image]:
        height, width = channels.shape[:2]
        padded = np.pad(channels, ((0, -height % STRIDE_PX), (0, -width % STRIDE_PX), (0, 0)), mode="reflect")
        # The mirror image is a second opinion: the mean of the two makes fewer stray marks.
        looks = zip(self.network(padded[None]), self.network(padded[None, :, ::-1]), strict=True)
        outline, scores = ((plain + mirrored[:, :, ::-1])[0, :, :, 0] / 2 for plain, mirrored in looks)
        scores = as_image(cv2.resize(scores, outline.shape[::-1]))
        return _sigmoid(outline[:height, :width]), _sigmoid(scores[:height, :width])


def _sigmoid(logits: Image) -> Image:
    return as_image(0.5 + 0.5 * np.tanh(logits / 2))
