"""A randomly turned, scaled and mirrored piece of a training film."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kubnode.filters import Image, as_image
from kubnode.geometry import Shape
from kubnode.kub.anatomy import AnatomyMap

from .corpus import TrainingFilm
from .synthesis.draws import Points, Rng, chance, log_uniform, turned
from .synthesis.scene import Scene

PLACES_GRID = 32
UNSHARPNESS = 0.42  # a film's blur as a share of its pixel, after sampling and enlarging
MIN_BLUR_MM = 0.16


@dataclass(frozen=True, eq=False)
class SceneTransform:
    """An affine map from a scene's pixels to a film's."""

    film: TrainingFilm
    matrix: Points
    shape: Shape
    mirrored: bool

    @classmethod
    def around(
        cls, rng: Rng, film: TrainingFilm, centre: Points, shape: Shape, zoom: float, tilt: float
    ) -> SceneTransform:
        """`zoom` is the film's pixels to one of the scene's; `tilt` the deviation of the turn, in radians."""
        mirrored, stretch = chance(rng, 0.5), log_uniform(rng, 0.9, 1.11)
        axes = turned(np.diag([-stretch if mirrored else stretch, 1 / stretch]) * zoom, rng.normal(0, tilt)).T
        shift = centre - axes @ (np.array(shape[::-1]) - 1) / 2
        return cls(film, np.column_stack([axes, shift]), shape, mirrored)

    @property
    def zoom(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:, :2]))))

    def warp(self, pixels: np.ndarray, method: int, border: int = cv2.BORDER_REFLECT_101) -> np.ndarray:
        flags = method | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(pixels, self.matrix, self.shape[::-1], flags=flags, borderMode=border)
        )

    def image(self, border: int = cv2.BORDER_REFLECT_101) -> Image:
        method = cv2.INTER_CUBIC if self.zoom < 1.5 else cv2.INTER_LINEAR
        return as_image(self.warp(self.film.pixels(), method, border)) / np.float32(65535)

    def cells(self) -> Image:
        """Where each cell of the scene's grid of places lies on the film, from 0 to 1 along x and y."""
        rows, columns = (np.indices((PLACES_GRID,) * 2) + 0.5) / PLACES_GRID
        points = np.dstack([columns * self.shape[1] - 0.5, rows * self.shape[0] - 0.5, np.ones_like(rows)])
        return as_image((points @ self.matrix.T + 0.5) / self.film.shape[::-1])

    def places(self, anatomy: AnatomyMap) -> Image:
        """A mirrored scene is taken for an ordinary film, so x still grows to the right."""
        extended = np.pad(anatomy.places, ((16, 16), (16, 16), (0, 0)), mode="reflect", reflect_type="odd")
        where = as_image(self.cells() * anatomy.places.shape[1::-1] + 15.5)
        places = cv2.remap(
            extended, where[..., 0], where[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return as_image(places * np.array([-1 if self.mirrored else 1, 1]))

    def scene(self, spacing_mm: float, anatomy: AnatomyMap, border: int = cv2.BORDER_REFLECT_101) -> Scene:
        """The scene is declared to have `spacing_mm`, so a zoom makes a larger or a smaller patient."""
        source_px = self.film.source_spacing_mm / self.film.spacing_mm / self.zoom
        blur_mm = max(MIN_BLUR_MM, UNSHARPNESS * source_px * spacing_mm)
        return Scene(self.image(border), spacing_mm, self.places(anatomy), blur_mm)


def whole_scene(film: TrainingFilm) -> Scene:
    """The film as it is."""
    blur_mm = max(MIN_BLUR_MM, UNSHARPNESS * film.source_spacing_mm)
    return Scene(as_image(film.pixels()) / np.float32(65535), film.spacing_mm, film.anatomy().places, blur_mm)
