"""The KUB paper's detector: classify windows over the kidney regions, outline in the positive ones, merge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image
from kubnode.geometry import Scalar
from kubnode.inference.bundle import SlidingWindowSettings
from kubnode.inference.components import Candidate, components
from kubnode.inference.model import RunNetwork
from kubnode.kub import atlas
from kubnode.kub.anatomy import AnatomyMap
from kubnode.kub.preprocess import WorkingFilm, clahe

Corner = tuple[int, int]  # a window's top row and left column

POSITIVE = 0.5
BATCH = 32
TOP_OF_PELVIS_MM = min(down for _, down in atlas.ZONES["pelvis"])


@dataclass(frozen=True, eq=False)
class Regions:
    """A film made ready for windows, in training as in serving."""

    image: Image  # equalised, and 0 over bone
    searched: NDArray[np.bool_]
    corners: list[Corner]


def prepare(image: Image, places: Image, settings: SlidingWindowSettings) -> Regions:
    """`places` is the atlas place of each pixel of the working image."""
    soft = _off_bone(places)
    equalised = clahe(as_image(image * soft), settings.clahe_limit, settings.spacing_mm) * soft
    searched = searched_area(places)

    rows = np.flatnonzero(searched.any(axis=1))
    bottom = int(rows[-1]) + 1 if rows.size else 0
    midline = int(np.abs(places[..., 0]).mean(axis=0).argmin())
    lefts = _starts(0, midline, settings) + _starts(midline, image.shape[1], settings)
    # A mark outside the urinary zones is dropped later, so a window with none of them is not classified.
    wanted = searched & atlas.in_urinary_zones(places)
    corners = [
        corner
        for corner in product(_starts(0, bottom, settings), lefts)
        if cut(wanted, corner, settings.window_px).any()
    ]
    return Regions(as_image(equalised), searched, corners)


def searched_area(places: Image) -> NDArray[np.bool_]:
    """Off bone, and above the pelvis."""
    return _off_bone(places) & (places[..., 1] <= TOP_OF_PELVIS_MM)


def _off_bone(places: Image) -> NDArray[np.bool_]:
    return ~(atlas.in_zone("spine", places) | atlas.in_zone("pelvis", places))


def cut(pixels: NDArray[Scalar], corner: Corner, size: int) -> NDArray[Scalar]:
    """A square that overlaps `pixels`, with zeros where it goes beyond them."""
    top, left = corner
    inside = pixels[max(top, 0) : top + size, max(left, 0) : left + size]
    window = np.zeros((size, size), pixels.dtype)
    window[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return window


def _starts(first: int, stop: int, settings: SlidingWindowSettings) -> list[int]:
    """A stride apart, with the last window flush with the region's end."""
    last = max(first, stop - settings.window_px)
    return [*range(first, last, settings.stride_px), last] if stop > first else []


@dataclass(frozen=True)
class SlidingWindowDetector:
    """Both networks take windows with values from 0 to 1, and give probabilities."""

    settings: SlidingWindowSettings
    classifier: RunNetwork
    segmenter: RunNetwork

    @property
    def spacing_mm(self) -> float:
        return self.settings.spacing_mm

    @property
    def lowest_mm(self) -> float:
        """The place in the atlas below which nothing is assessed."""
        return TOP_OF_PELVIS_MM

    def detect(self, working: WorkingFilm, anatomy: AnatomyMap) -> list[Candidate]:
        regions = prepare(working.image, anatomy.places_on(working.shape), self.settings)
        scores = self._run(self.classifier, regions.image, regions.corners)
        positive = {
            corner: float(score[0])
            for corner, score in zip(regions.corners, scores, strict=True)
            if score[0] >= POSITIVE
        }
        masks = self._run(self.segmenter, regions.image, list(positive))
        return components(*self._merge(regions, positive, masks))

    def _run(self, network: RunNetwork, image: Image, corners: Sequence[Corner]) -> list[Image]:
        outputs: list[Image] = []
        for start in range(0, len(corners), BATCH):
            windows = [
                cut(image, corner, self.settings.window_px) for corner in corners[start : start + BATCH]
            ]
            outputs.extend(network(np.stack(windows)[..., None])[0])
        return outputs

    def _merge(
        self, regions: Regions, scores: dict[Corner, float], masks: list[Image]
    ) -> tuple[Image, Image]:
        """At each pixel, the mean of the masks over it and the highest of their windows' scores."""
        size = self.settings.window_px
        # A window counts for most at its centre, where it sees all round a stone.
        ramp = np.bartlett(size + 2)[1:-1]
        weight = as_image(np.outer(ramp, ramp))
        rows, columns = regions.image.shape
        total, weights, best = np.zeros((3, rows + size, columns + size), np.float32)
        for ((top, left), score), mask in zip(scores.items(), masks, strict=True):
            box = np.s_[top : top + size, left : left + size]
            total[box] += weight * mask[..., 0]
            weights[box] += weight
            best[box] = np.maximum(best[box], score)
        merged = np.divide(total, weights, out=total, where=weights > 0)
        return as_image(merged[:rows, :columns] * regions.searched), best[:rows, :columns]
