"""A candidate's features on a film (views, place, size, shape and density), and its score."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import cv2
import numpy as np

from kubnode.filters import Image, as_image, grow
from kubnode.geometry import Mask
from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KubScoring
from kubnode.inference.scorer import Scorer
from kubnode.kub import atlas
from kubnode.kub.measure import RING_MM, axes, contrast_and_noise, solidity

URETER_WIDTH_MM = 9
EPSILON = 1e-12  # keeps the logit of a saturated score finite
SURE_LOGIT = 6.0  # beyond this, a view's logit tells nothing more
EDGE_MM = 1.5

Features = Mapping[str, float]


def score_of(features: Features, scorer: Scorer) -> float:
    return float(0.5 + 0.5 * np.tanh(scorer.logit(features) / 2))


def may_be_a_stone(features: Features, scoring: KubScoring) -> bool:
    """By its place, whatever its score. A full bladder is large and has a soft edge."""
    bladder = scoring.bladder_shadow
    return (
        features["share_in_zones"] >= scoring.min_share_in_zones
        and features["share_on_pubis"] <= scoring.max_share_on_pubis
        and not (
            bladder is not None
            and features["level_mm"] > atlas.BLADDER_TOP_MM
            and features["diameter_mm"] >= bladder.min_diameter_mm
            and features["edge_to_noise"] <= bladder.max_edge_to_noise
        )
    )


def extract_features(candidate: Candidate, image: Image, places: Image, spacing_mm: float) -> Features:
    """Each of `KUB_FEATURES`. `places` holds the atlas place of each pixel of the working image."""
    mask, score = candidate.mask, np.clip(candidate.score, EPSILON, 1 - EPSILON)
    logit = float(np.log(score / (1 - score)))
    views = np.clip([logit, *candidate.view_logits], -SURE_LOGIT, SURE_LOGIT)
    covered = places[mask.box][mask.pixels]
    length_mm, width_mm = axes(mask, (spacing_mm, spacing_mm))
    diameter_mm = float(2 * spacing_mm * np.sqrt(mask.area / np.pi))
    return {
        "network_logit": logit,
        "views_logit": float(views.mean()),
        "views_spread": float(views.std()),
        "organ_distance_mm": float(atlas.look_up(_distance_from_organs(), covered).min()),
        "level_mm": float(covered[:, 1].mean()),
        "midline_mm": float(abs(covered[:, 0].mean())),
        "share_in_zones": float(atlas.in_urinary_zones(covered).mean()),
        "share_on_pubis": float(atlas.on_pubis(covered).mean()),
        "diameter_mm": diameter_mm,
        "length_mm": length_mm,
        "elongation": length_mm / width_mm,
        "solidity": solidity(mask.pixels),
        **_density(mask, image, spacing_mm),
    }


def _density(mask: Mask, image: Image, spacing_mm: float) -> Features:
    reach = int(RING_MM[1] / spacing_mm) + 1
    top, left = max(0, mask.top - reach), max(0, mask.left - reach)
    around = image[top : mask.bottom + reach, left : mask.right + reach]
    inside = Mask(mask.top - top, mask.left - left, mask.pixels).on((around.shape[0], around.shape[1]))
    contrast, noise = contrast_and_noise(around, inside, spacing_mm)
    depth = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 3)
    edge_px = max(EDGE_MM / spacing_mm, 1.5)
    beyond = grow(inside, edge_px) & ~inside
    edge = (
        around[inside & (depth <= max(edge_px, depth.min()))].mean() - around[beyond].mean()
        if beyond.any()
        else 0
    )
    core = around[depth >= 0.7 * depth.max()].mean() - around[inside].mean()
    return {
        "contrast_to_noise": contrast / noise,
        "edge_to_noise": float(edge / noise),
        # A stone is thickest in the middle. A phlebolith's centre is lucent, and metal is flat.
        "core_excess": float(core / max(contrast, noise)),
    }


@cache
def _distance_from_organs() -> Image:
    half_width = np.array([URETER_WIDTH_MM / 2, 0])
    ureter = np.concatenate([atlas.URETER - half_width, atlas.URETER[::-1] + half_width])
    organs = atlas.raster(atlas.KIDNEY) | atlas.raster(as_image(ureter)) | atlas.raster(atlas.BLADDER)
    return as_image(cv2.distanceTransform(1 - organs, cv2.DIST_L2, 3))
