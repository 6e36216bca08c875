"""A candidate's score on a film: the bundle's scorer, applied to its network score, place and size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from kubnode.filters import Image, as_image
from kubnode.inference.components import Candidate
from kubnode.inference.scorer import Scorer
from kubnode.kub import atlas

URETER_WIDTH_MM = 9
EPSILON = 1e-12  # keeps the logit of a saturated score finite


def score_candidates(
    candidates: Sequence[Candidate], places: Image, spacing_mm: float, scorer: Scorer
) -> list[Candidate]:
    """`places` holds the atlas place of each pixel of the working image."""
    logits = [scorer.logit(extract_features(candidate, places, spacing_mm)) for candidate in candidates]
    scores = 0.5 + 0.5 * np.tanh(np.divide(logits, 2))
    return [
        replace(candidate, score=float(score)) for candidate, score in zip(candidates, scores, strict=True)
    ]


def extract_features(candidate: Candidate, places: Image, spacing_mm: float) -> dict[str, float]:
    """Each of `KUB_FEATURES`."""
    mask, score = candidate.mask, np.clip(candidate.score, EPSILON, 1 - EPSILON)
    covered = places[mask.box][mask.pixels]
    return {
        "network_logit": float(np.log(score / (1 - score))),
        "organ_distance_mm": float(atlas.look_up(_distance_from_organs(), covered).min()),
        "diameter_mm": float(2 * spacing_mm * np.sqrt(mask.area / np.pi)),
    }


def share_in_zones(candidate: Candidate, places: Image) -> float:
    """How much of the candidate projects over the urinary tract."""
    mask = candidate.mask
    return float(atlas.in_urinary_zones(places[mask.box][mask.pixels]).mean())


@cache
def _distance_from_organs() -> Image:
    half_width = np.array([URETER_WIDTH_MM / 2, 0])
    ureter = np.concatenate([atlas.URETER - half_width, atlas.URETER[::-1] + half_width])
    organs = atlas.raster(atlas.KIDNEY) | atlas.raster(as_image(ureter)) | atlas.raster(atlas.BLADDER)
    return as_image(cv2.distanceTransform(1 - organs, cv2.DIST_L2, 3))
