"""Augmentation of a CT slice: other anatomy, and another scanner."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from kubnode.ct.preprocess import CELL_PX, FRAME_PX, FRAME_SPACING_MM, SOFT_TISSUE, Map, window
from kubnode.filters import Image, as_image, blur, grow, resize

from .corpus import SOURCE_MM, STACK_MM, LabelledStack
from .targets import TARGET_MM

BLADDER_FLOOR_MM = 138.0


def tilted_slice(stack: LabelledStack, level_mm: float, rng: Generator) -> tuple[Image, Image, Image]:
    """An image, its maps and each cell's level, cut at a slant: pelvises tilt by tens of degrees."""
    count, height, _ = stack.images.shape
    slope = np.tan(np.radians(rng.normal(0, 8))) * SOURCE_MM / STACK_MM
    middle = np.interp(level_mm, stack.levels_mm, np.arange(count))
    depth = np.clip(middle + slope * (np.arange(height) - height * 0.54), 0, count - 1.001)
    upper, rows = depth.astype(int), np.arange(height)
    share = as_image(depth - upper)[:, None]
    image = stack.images[upper, rows] * (1 - share) + stack.images[upper + 1, rows] * share
    maps = stack.maps[np.rint(depth[::2]).astype(int), rows[: height // 2]]
    levels_mm = np.broadcast_to(
        np.interp(depth[::2], np.arange(count), stack.levels_mm)[:, None], maps.shape[:2]
    )
    return image, maps, as_image(levels_mm)


def fill_pelvis(image: Image, maps: Image, level_mm: float, rng: Generator) -> None:
    """The one real pelvis has an empty bladder, and no uterus or prostate, so these are drawn in."""
    midline = np.argwhere(maps[..., Map.MIDLINE] == 1)
    if not len(midline) or level_mm < 45:
        return
    row, column = midline.mean(axis=0) * 2
    free = ~grow(image > 0.8, 3)

    def paint(behind_mm: float, radii_mm: tuple[float, float], hu: float) -> Image:
        rows, columns = np.indices(image.shape, dtype=np.float32)
        across = np.abs(columns - column - rng.normal(0, 2)) * SOURCE_MM / radii_mm[1]
        along = np.abs((rows - row) * SOURCE_MM - behind_mm) / radii_mm[0]
        power = rng.uniform(2, 3)
        radius = (across**power + along**power) ** (1 / power) * (1 + 0.07 * _field(rng, image.shape, 12))
        cover = as_image(np.clip((1 - radius) * min(radii_mm) / SOURCE_MM, 0, 1) * free)
        wall = (1 - radius) * min(radii_mm) < rng.uniform(2, 6)
        image[:] += cover * (window(np.where(wall, 35, hu)) - image)
        return cover[::2, ::2]

    if rng.random() < 0.5:
        solid = paint(rng.uniform(5, 35), (rng.uniform(14, 26), rng.uniform(18, 32)), rng.uniform(35, 50))
        maps[solid > 0.5, Map.BLADDER] = 0
    top_mm = rng.uniform(30, 115)
    height = (level_mm - top_mm) / (BLADDER_FLOOR_MM - top_mm)
    if 0.03 < height < 0.95:
        size = np.sqrt(1 - (2 * height - 1) ** 2) ** 0.7 * np.interp(top_mm, (30, 115), (52, 28))
        radii_mm = size * rng.uniform(0.7, 1.1), size * rng.uniform(0.85, 1.1)
        cover = paint(radii_mm[0] - rng.uniform(52, 68), radii_mm, rng.uniform(-5, 22))
        maps[cover > 0.5, Map.BLADDER] = 1
        maps[cover > 0.99, Map.URETER] *= 0.3


def change_enhancement(image: Image, maps: Image, enhanced: bool, rng: Generator) -> bool:
    """Take the contrast out of kidneys and aorta, or put some in. True if its vessels are left bright."""
    organs = np.nan_to_num(maps[..., [Map.KIDNEY, Map.ARTERY]], nan=1).max(axis=-1)
    cover = blur(resize(organs, image.shape), 1).clip(0, 1)
    muscle = np.quantile(image[image > SOFT_TISSUE], 0.4)
    if enhanced and rng.random() < 0.6:
        image -= cover * np.maximum(image - muscle * rng.uniform(0.8, 0.95), 0) * rng.uniform(0.9, 1)
        return False
    if not enhanced and rng.random() < 0.08:
        image += cover * (image > 0.7 * muscle) * rng.uniform(0.1, 0.4)
    return enhanced


def warp(image: Image, maps: Image, centre: tuple[float, float], rng: Generator) -> tuple[Image, Image]:
    """The frame around `centre`, of a body of another size and shape. `maps` may have any depth."""
    rows, columns = np.indices(FRAME_PX, dtype=np.float32) - np.reshape(FRAME_PX, (2, 1, 1)) / 2
    step = FRAME_SPACING_MM / SOURCE_MM * np.exp(rng.normal(0, 0.11))
    squash, angle = np.exp(rng.normal(0, 0.07)), np.radians(rng.normal(0, 7))
    place = (rng.choice((-1, 1)) * columns * squash + 1j * rows / squash) * step * np.exp(1j * angle)
    bend = rng.uniform(1, 4.5)
    y = as_image(place.imag + centre[0] + rng.normal(0, 10) + bend * _field(rng, FRAME_PX, 6))
    x = as_image(place.real + centre[1] + rng.normal(0, 7) + bend * _field(rng, FRAME_PX, 6))
    cells = (FRAME_PX[0] // CELL_PX, FRAME_PX[1] // CELL_PX)
    at = [
        np.rint((resize(axis, cells) + 0.5) * SOURCE_MM / TARGET_MM - 0.5).astype(int).clip(0, size - 1)
        for axis, size in zip((y, x), maps.shape, strict=False)
    ]
    return as_image(cv2.remap(image, x, y, cv2.INTER_LINEAR)), maps[at[0], at[1]]


def change_build(image: Image, rng: Generator) -> Image:
    """Less fat between the organs or more, and thinner bones."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(rng.choice((3, 3, 5))),) * 2)
    soft, chance = np.minimum(image, 0.5), rng.random()
    where = np.clip(0.7 + 0.5 * _field(rng, image.shape, 5), 0, 1)
    if chance < 0.3:
        image = image + where * (cv2.morphologyEx(soft, cv2.MORPH_CLOSE, disc) - soft) * (image > 0.02)
    elif chance < 0.45:
        image = image + where * (cv2.erode(soft, disc[:3, :3]) - soft) * (image < 0.7)
    if rng.random() < 0.3:
        marrow = blur(as_image(cv2.erode(as_image(image > 0.62), np.ones((3, 3), np.uint8))), 0.6)
        image = as_image(image - marrow * (image - 0.5) * rng.uniform(0.2, 0.9))
    return as_image(image)


def change_scanner(image: Image, rng: Generator, coronal: bool = False) -> Image:
    """Another window, sharpness and dose. White stays white, as a stone does."""
    if coronal and rng.random() < 0.5:
        image = as_image(cv2.GaussianBlur(image, (1, 7), 0, sigmaY=rng.uniform(0.5, 1.4)))
    image = blur(image, rng.choice((0, 0, 0.5, 0.8)))
    inside = image > 0.01
    image = as_image(image + inside * 0.025 * _field(rng, image.shape, 5))
    black = rng.uniform(-0.12, 0.1)
    image = np.clip((image - black) / (1 - black), 0, 1) ** np.exp(rng.normal(0, 0.17))
    noise = rng.standard_normal(image.shape, dtype=np.float32) * rng.exponential(0.018)
    return as_image(np.clip(image + noise * (image < 0.98), 0, 1) * (inside | (rng.random() < 0.3)))


def _field(rng: Generator, shape: tuple[int, ...], knots: int) -> Image:
    """Smooth noise, of about unit spread."""
    return resize(rng.standard_normal((knots, knots), dtype=np.float32), (shape[0], shape[1]))
