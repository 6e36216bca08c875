"""A second look at each candidate: turned, scaled and mirrored, on a crop around it.

A stone keeps its score in every view. A chance overlap of bone and gas seldom does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from kubnode.filters import Image, as_image
from kubnode.geometry import Mask
from kubnode.inference.components import Candidate
from kubnode.inference.kub_parameters import KubView, KubViews
from kubnode.inference.model import RunNetwork

STRIDE_PX = 32  # the stone network's coarsest cell


def with_view_logits(
    candidates: Sequence[Candidate], channels: Image, network: RunNetwork, settings: KubViews
) -> list[Candidate]:
    """The highest scores come first, until the crops would pass the film's limit. The order is kept."""
    viewed, pixels_left = list(candidates), settings.max_pixels
    for index in sorted(range(len(viewed)), key=lambda index: -viewed[index].score):
        if viewed[index].score < settings.min_score:
            break
        mask = viewed[index].mask
        rows, columns = (
            STRIDE_PX * round((size + 2 * settings.margin_px) / STRIDE_PX) for size in mask.pixels.shape
        )
        if (cost := rows * columns * len(settings.views)) <= pixels_left:
            pixels_left -= cost
            logits = _view_logits(mask, channels, network, settings.views, (columns, rows))
            viewed[index] = replace(viewed[index], view_logits=logits)
    return viewed


def _view_logits(
    mask: Mask, channels: Image, network: RunNetwork, views: Sequence[KubView], size: tuple[int, int]
) -> tuple[float, ...]:
    crops, covers = [], []
    for view in views:
        matrix = _to_film(view, np.array(mask.centre[::-1]), size)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        crops.append(cv2.warpAffine(channels, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT_101))
        matrix[:, 2] -= mask.left, mask.top
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        covers.append(cv2.warpAffine(as_image(mask.pixels), matrix, size, flags=flags) + 1e-9)
    _, scores = network(as_image(np.stack(crops)))
    return tuple(
        float(np.average(cv2.resize(as_image(score), size), weights=cover))
        for score, cover in zip(scores, covers, strict=True)
    )


def _to_film(view: KubView, centre: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The affine map from a crop's pixels to the film's."""
    axes = cv2.getRotationMatrix2D((0, 0), view.degrees, 1 / view.zoom)[:, :2] * (
        -1 if view.mirrored else 1,
        1,
    )
    return np.column_stack([axes, centre - axes @ (np.array(size) - 1) / 2])
