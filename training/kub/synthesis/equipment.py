"""Augmentation of a film: another detector, exposure and processing.

It comes after the embedding, so that it treats a stone and its background alike.
"""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, resize

from .draws import Rng, chance, log_uniform, texture

COARSEST_MM = 0.85
NOISE_PX = 1024


def vary(rng: Rng, image: Image, spacing_mm: float, gain: float) -> Image:
    """`gain` is the scene's: noise is set against the film's own contrast."""
    shape = image.shape[0], image.shape[1]
    if chance(rng, 0.25):
        image = blur(image, rng.uniform(0.2, 0.55) / spacing_mm)
    if chance(rng, 0.75):
        # Fewer photons pass through the bright parts.
        grain = blur(_noise(rng, shape), rng.uniform(0.3, 0.8) if chance(rng, 0.5) else 0)
        image = as_image(image + grain * (0.5 + image) * (gain * log_uniform(rng, 0.08, 0.9)))
    if chance(rng, 0.55):
        image = _unsharp(image, log_uniform(rng, 0.4, 2.5) / spacing_mm, rng.uniform(0.2, 1.5))
    if chance(rng, 0.5):
        image = as_image(
            0.5 + (_unsharp(image, log_uniform(rng, 4, 30) / spacing_mm, rng.uniform(-0.4, 1.3)) - 0.5) * 0.85
        )
    if chance(rng, 0.4):
        image = as_image(image + texture(rng, shape, 150 / spacing_mm) * rng.uniform(0, 0.08))
    image = _tone(rng, image)
    if spacing_mm < COARSEST_MM and chance(rng, 0.15):
        shrink = spacing_mm / rng.uniform(spacing_mm, COARSEST_MM)
        image = resize(resize(image, (round(shape[0] * shrink), round(shape[1] * shrink))), shape)
    if chance(rng, 0.2):
        image = _as_jpeg(image, int(rng.integers(70, 98)))
    return as_image(np.clip(image, 0, 1))


def collimate(rng: Rng, image: Image, most: float) -> np.ndarray:
    """Cover up to `most` of the image from one or two sides, in place. Returns where."""
    covered = np.zeros(image.shape, np.float32)
    for _ in range(rng.integers(1, 3)):
        side = np.rot90(covered, int(rng.integers(4)))
        side[: int(rng.uniform(0.02, most) * len(side))] = 1
    covered = blur(covered, rng.uniform(0.3, 2.5))
    image += covered * (rng.choice([0, rng.uniform(0.05, 0.4), 1]) - image * rng.uniform(0.9, 1))
    return np.asarray(covered > 0.5)


def flatten_highlights(rng: Rng, image: Image) -> Image:
    """A large, dense stone sets the top of its film's greys, so it is flat and hardly brighter than bone."""
    white = rng.uniform(0.8, 0.93)
    knee = white - rng.uniform(0.1, 0.35)
    over = np.maximum(image - knee, 0)
    return as_image(image - over + (white - knee) * np.tanh(over / (white - knee)))


def _tone(rng: Rng, image: Image) -> Image:
    """Gamma, an S-shaped curve like a film's, and over- or underexposure."""
    toned = as_image(cv2.pow(np.clip(image, 1e-4, 1.5), log_uniform(rng, 0.6, 1.9)))
    if chance(rng, 0.35):
        slope = rng.uniform(1.5, 3.5)
        toned = as_image(
            0.5 + np.tanh((toned - float(toned[::8, ::8].mean()) - rng.normal(0, 0.1)) * slope) / 2
        )
    toned = as_image((toned - 0.5) * log_uniform(rng, 0.65, 1.25) + 0.5 + rng.normal(0, 0.05))
    # A shoulder instead of a clip, since real curves keep some contrast in the brightest parts.
    over = np.maximum(toned - 0.85, 0)
    return as_image(np.maximum(toned - over + over / (1 + over / 0.15), 0))


def _unsharp(image: Image, sigma_px: float, amount: float) -> Image:
    return as_image(cv2.addWeighted(image, 1 + amount, blur(image, sigma_px), -amount, 0))


def _as_jpeg(image: Image, quality: int) -> Image:
    _, encoded = cv2.imencode(
        ".jpg", cv2.convertScaleAbs(np.maximum(image, 0), alpha=255), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )
    return as_image(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))) / np.float32(255)


def _noise(rng: Rng, shape: tuple[int, int]) -> Image:
    """Cut from one cached array where it fits, since generating it is the slowest step."""
    if max(shape) > NOISE_PX // 2:
        return rng.standard_normal(shape, dtype=np.float32)
    top, left = rng.integers(NOISE_PX // 2, size=2)
    return _noise_sheet()[top : top + shape[0], left : left + shape[1]]


@cache
def _noise_sheet() -> Image:
    return np.random.default_rng(0).standard_normal((NOISE_PX, NOISE_PX), dtype=np.float32)
