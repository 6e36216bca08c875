"""Candidates on a film: the detector protocol, and the default detector, one dense pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from kubnode.filters import Image, as_image, grow
from kubnode.inference.bundle import DenseSettings
from kubnode.inference.components import Candidate, components
from kubnode.inference.kub_parameters import KubCandidates
from kubnode.inference.model import RunNetwork
from kubnode.kub import atlas
from kubnode.kub.anatomy import AnatomyMap
from kubnode.kub.measure import solidity
from kubnode.kub.preprocess import WorkingFilm, stone_channels
from kubnode.kub.views import STRIDE_PX, with_view_logits


class Detector(Protocol):
    @property
    def spacing_mm(self) -> float: ...

    @property
    def lowest_mm(self) -> float:
        """The place on the atlas below which it does not search."""

    def detect(self, working: WorkingFilm, anatomy: AnatomyMap) -> list[Candidate]: ...


@dataclass(frozen=True)
class DenseDetector:
    settings: DenseSettings
    network: RunNetwork

    @property
    def spacing_mm(self) -> float:
        return self.settings.spacing_mm

    @property
    def lowest_mm(self) -> float:
        return np.inf

    def detect(self, working: WorkingFilm, anatomy: AnatomyMap) -> list[Candidate]:
        places = anatomy.places_on(working.shape)
        rows, columns = self._region(places)
        channels = stone_channels(working.image, self.spacing_mm, self.settings.clahe_limit)
        outline, scores = self._maps(channels[rows, columns])
        limits = self.settings.candidates
        joined = join_branches(
            likely_outline(outline, scores, self.spacing_mm, limits), self.spacing_mm, limits
        )
        found = [
            replace(one, top=one.top + rows.start, left=one.left + columns.start)
            for one in components(joined, scores)
        ]
        if limits.second_look is None:
            return found
        in_zones = [one for one in found if atlas.in_urinary_zones(places[one.mask.box]).any()]
        return with_view_logits(in_zones, channels, self.network, limits.second_look)

    def _region(self, places: Image) -> tuple[slice, slice]:
        zones = atlas.in_urinary_zones(places)
        left, top, width, height = cv2.boundingRect(zones.astype(np.uint8))
        margin = round(self.settings.candidates.margin_mm / self.spacing_mm)
        return slice(max(0, top - margin), top + height + margin), slice(
            max(0, left - margin), left + width + margin
        )

    def _maps(self, channels: Image) -> tuple[Image, Image]:
        height, width = channels.shape[:2]
        padded = np.pad(channels, ((0, -height % STRIDE_PX), (0, -width % STRIDE_PX), (0, 0)), mode="reflect")
        # Averaging with the mirror image gives fewer false positives.
        outputs = zip(self.network(padded[None]), self.network(padded[None, :, ::-1]), strict=True)
        outline, scores = ((plain + mirrored[:, :, ::-1])[0, :, :, 0] / 2 for plain, mirrored in outputs)
        scores = as_image(cv2.resize(scores, outline.shape[::-1]))
        return _sigmoid(outline[:height, :width]), _sigmoid(scores[:height, :width])


def likely_outline(outline: Image, scores: Image, spacing_mm: float, limits: KubCandidates) -> Image:
    """The outline where a stone is at all likely. A very long stone scores low where it crosses bone."""
    likely = scores > limits.min_score
    if limits.whole_from_mm is not None:
        _, pieces, boxes, _ = cv2.connectedComponentsWithStats((outline >= 0.5).astype(np.uint8))
        for piece in 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_HEIGHT] * spacing_mm >= limits.whole_from_mm):
            if likely[pieces == piece].mean() >= 1 / 3:
                likely |= grow(pieces == piece, 1.5)
    return outline * likely


def join_branches(probability: Image, spacing_mm: float, limits: KubCandidates) -> Image:
    """Bridge the short gaps around a very large piece, since a staghorn is one stone."""
    inside = probability >= 0.5
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(inside.astype(np.uint8))
    large = 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] * spacing_mm**2 >= limits.staghorn_min_mm2)
    reach_px = limits.staghorn_gap_mm / spacing_mm
    joined = probability.copy()
    for piece in large:
        left, top, width, height = boxes[piece, :4]
        margin = round(3 * reach_px)
        box = np.s_[
            max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin
        ]
        trunk = pieces[box] == piece
        if solidity(trunk) > limits.staghorn_max_solidity:
            continue
        near_trunk = grow(trunk, reach_px)
        closed = ~grow(~grow(inside[box], reach_px), reach_px)
        branches = inside[box] & ~trunk & near_trunk
        bridges = closed & near_trunk & grow(branches, reach_px)
        joined[box] = np.maximum(joined[box], 0.6 * bridges)
    return joined


def _sigmoid(logits: Image) -> Image:
    return as_image(0.5 + 0.5 * np.tanh(logits / 2))
