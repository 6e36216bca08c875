"""What a film shows, which way is up, its scale, and each pixel's place on the atlas."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, grow, resize
from kubnode.findings import Film, SideBasis, SizeBasis
from kubnode.geometry import Orientation, Shape
from kubnode.inference.kub_parameters import KubGate, KubScale
from kubnode.inference.model import RunNetwork
from kubnode.kub import atlas
from kubnode.kub.preprocess import Box, WorkingFilm, clahe, exposed_field, normalise

INPUT_PX = 256
FRAME_GREY = 0.85  # near the top of a normalised film
PLACE_UNIT_MM = 100.0  # the network gives places in these


class ViewClass(StrEnum):
    """The network's classes, in its order."""

    FRONTAL = "frontal"
    OTHER = "other"
    LATERAL = "lateral"
    CONTRAST = "contrast"
    INFANT = "infant"
    INVERTED = "inverted"


@dataclass(frozen=True, eq=False)
class AnatomyMap:
    view: ViewClass
    quarter_turns: int  # anticlockwise, that bring the image upright
    places: Image  # a coarse grid of atlas places, stretched over the upright image
    doubtful: bool = False  # about the turn or the places

    def places_on(self, shape: Shape) -> Image:
        # A linear extension by one cell keeps the slope out to the very edge.
        extended = np.pad(self.places, ((1, 1), (1, 1), (0, 0)), mode="reflect", reflect_type="odd")
        down, across = self.places.shape[0] / shape[0], self.places.shape[1] / shape[1]
        matrix = np.array([[across, 0, across / 2 + 0.5], [0, down, down / 2 + 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return as_image(cv2.warpAffine(extended, matrix, shape[::-1], flags=flags))

    def zone(self, name: str, shape: Shape) -> Image:
        """One of `atlas.ZONES`: 1 inside and 0 outside."""
        return as_image(atlas.in_zone(name, self.places_on(shape)))

    def atlas_mm_per_unit(self, height: float, width: float) -> float:
        """The scale of a film of this size in any unit, assuming an average build."""
        rows, columns = (np.indices(self.places.shape[:2]) + 0.5).reshape(2, -1)
        grid = np.stack(
            [columns * width / self.places.shape[1], rows * height / self.places.shape[0]], axis=1
        )
        places = self.places.reshape(-1, 2)
        weights = np.exp(-((places[:, 0] / 130) ** 2) - ((places[:, 1] + 20) / 230) ** 2)[:, None] + 1e-6
        design = np.hstack([grid, np.ones((len(grid), 1))])
        affine = np.linalg.lstsq(design * weights, places * weights, rcond=None)[0]
        return float(np.sqrt(abs(np.linalg.det(affine[:2]))))


@dataclass(frozen=True, eq=False)
class FilmAnatomy:
    film: Film
    field: Box
    anatomy: AnatomyMap
    orientation: Orientation
    side_basis: SideBasis
    width_mm: float  # of a source pixel
    size_objection: str | None  # why that is not the header's, though the header gives one

    @property
    def measurable(self) -> bool:
        return self.film.spacing_mm is not None and self.size_objection is None

    def working(self, spacing_mm: float) -> WorkingFilm:
        return WorkingFilm.of(self.film, self.field, self.orientation, self.width_mm, spacing_mm)


def find_anatomy(film: Film, network: RunNetwork, gate: KubGate) -> FilmAnatomy:
    field = exposed_field(film.pixels)
    pixels = film.pixels[field]
    step = max(1, min(pixels.shape) // (3 * INPUT_PX))
    thumbnail = resize(pixels[::step, ::step], (INPUT_PX, INPUT_PX))
    stated = film.orientation or Orientation()
    anatomy = read_anatomy(network, np.ascontiguousarray(stated.apply(thumbnail)), gate)

    orientation, side_basis = stated, film.side_basis
    if anatomy.quarter_turns and anatomy.view is ViewClass.FRONTAL and not anatomy.doubtful:
        turns = -anatomy.quarter_turns if stated.mirrored else anatomy.quarter_turns
        orientation = Orientation((stated.quarter_turns + turns) % 4, stated.mirrored)
        if film.orientation:
            # A header that is wrong about the head cannot be trusted about left and right.
            side_basis = SideBasis.UNKNOWN

    height, width = film.pixel_size
    size = pixels.shape[0] * height / width, float(pixels.shape[1])
    by_anatomy = anatomy.atlas_mm_per_unit(*(size[::-1] if orientation.swaps_axes else size))
    objection = size_objection(film, by_anatomy, gate.scale)
    width_mm = width if film.spacing_mm and not objection else by_anatomy
    return FilmAnatomy(film, field, anatomy, orientation, side_basis, width_mm, objection)


def anatomy_channels(image: Image) -> Image:
    """The anatomy network's input: the whole field stretched to a square."""
    square = normalise(resize(image, (INPUT_PX, INPUT_PX)))
    fine, coarse = clahe(square, 4.0, spacing_mm=1.5), clahe(square, 2.0, spacing_mm=0.75)
    return as_image(cv2.merge([square, fine, coarse])) * 4 - 2


def read_anatomy(network: RunNetwork, image: Image, gate: KubGate) -> AnatomyMap:
    """Runs all four rotations, so that the answer does not depend on the image's orientation."""
    channels = anatomy_channels(_brightened(image, gate.min_median_grey))
    places, views, turns = network(np.stack([np.rot90(channels, turn) for turn in range(4)]))
    votes = sum(np.roll(_log_softmax(turns[turn]), turn) for turn in range(4))
    upright = int(np.argmax(votes))
    mirror_places, mirror_views, _ = network(Orientation(upright, mirrored=True).apply(channels)[None])
    mirrored_back = mirror_places[0, :, ::-1] * np.array([-1, 1], dtype=np.float32)
    affine, residuals = _fit_affine(as_image((places[upright] + mirrored_back) * (PLACE_UNIT_MM / 2)))
    # An abdomen gives a confident orientation and a nearly affine map. Other body parts seldom do.
    confident = np.exp(np.max(votes) / 4) >= (
        gate.min_rotation_confidence if upright else gate.min_upright_confidence
    )
    undistorted = np.median(np.linalg.norm(residuals, axis=2)) <= gate.max_distortion_mm
    doubtful = not (confident and undistorted)
    logits = (views.sum(axis=0) + views[upright] + 2 * mirror_views[0]) / 7
    logits[list(ViewClass).index(ViewClass.CONTRAST)] -= gate.contrast_allowance
    if not doubtful:
        logits[list(ViewClass).index(ViewClass.LATERAL)] -= gate.scoliosis_allowance
    return AnatomyMap(
        list(ViewClass)[int(np.argmax(logits))], upright, affine + blur(residuals, 1.0), doubtful
    )


def _brightened(image: Image, median: float) -> Image:
    """A dark exposure loses its white frame, and takes the gamma that lifts its median grey to this one."""
    normalised = normalise(image)
    if not 0 < np.median(normalised) < median:
        return image
    _, pieces = cv2.connectedComponents(
        np.pad(normalised > FRAME_GREY, 1, constant_values=True).astype(np.uint8)
    )
    frame = grow(pieces[1:-1, 1:-1] == pieces[0, 0], 2)
    normalised = normalise(as_image(np.where(frame, image.min(), image)))
    return as_image(normalised ** min(1.0, np.log(median) / np.log(max(float(np.median(normalised)), 0.01))))


def _fit_affine(places: Image) -> tuple[Image, Image]:
    """The best affine map, and what is left over."""
    cells = np.indices(places.shape[:2]).reshape(2, -1).T
    design = np.column_stack([cells, np.ones(len(cells))])
    fitted = design @ np.linalg.lstsq(design, places.reshape(-1, 2), rcond=None)[0]
    affine = as_image(fitted.reshape(places.shape))
    return affine, places - affine


def _log_softmax(logits: Image) -> Image:
    return as_image(logits - np.logaddexp.reduce(logits))


def size_objection(film: Film, width_by_anatomy_mm: float, scale: KubScale) -> str | None:
    """Why the film's spacing gives no sizes. The width is a pixel's, assuming an average build."""
    if film.spacing_mm is None:
        return None
    least, most = _builds(film.age_years, scale)
    low, high = (1, 1) if film.size_basis is SizeBasis.DETECTOR else scale.atlas_magnification
    build = film.spacing_mm[1] / width_by_anatomy_mm
    if (too_small := build * high < least) or build * low > most:
        patient = "a patient of this age"
        if film.age_years is None:
            patient = "an adult, and the header gives no age" if too_small else "any patient"
        fault = "small" if too_small else "large"
        return f"No sizes: the pixel spacing makes the anatomy too {fault} for {patient}."
    if film.conflicting_width_mm and least <= film.conflicting_width_mm / width_by_anatomy_mm <= most:
        return "No sizes: the header gives two pixel spacings that disagree, and either could be true."
    return None


def _builds(age_years: float | None, scale: KubScale) -> tuple[float, float]:
    ages, smallest, largest = zip(*scale.builds_by_age, strict=True)
    if age_years is None:
        return scale.min_build_without_age, largest[-1]
    return float(np.interp(age_years, ages, smallest)), float(np.interp(age_years, ages, largest))
