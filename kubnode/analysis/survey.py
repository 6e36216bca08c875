"""The first look at a film: its field, its way up, its scale, and whether it can be judged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kubnode.analysis.anatomy import INPUT_PX, Anatomy, View, read_anatomy
from kubnode.analysis.coverage import shows_urinary_tract
from kubnode.analysis.field import Box, exposed_field
from kubnode.analysis.filters import Image, resize
from kubnode.analysis.scale import size_objection
from kubnode.analysis.working import WorkingFilm
from kubnode.findings import Film, SideBasis
from kubnode.geometry import Orientation

REASONS = {
    View.OTHER: "The image does not look like a frontal radiograph of the abdomen or pelvis.",
    View.LATERAL: "The image looks like a lateral or steeply oblique view; only frontal views are analysed.",
    View.CONTRAST: "The image seems to show contrast medium, which can hide or mimic a stone.",
    View.INFANT: "The image seems to show an infant, and the model was not made for infants.",
    View.INVERTED: "The image shows bone dark, although its header says otherwise.",
}
COARSEST_MM = 1.5
LONGEST_FIELD_MM = 1200.0


@dataclass(frozen=True, eq=False)
class Survey:
    film: Film
    field: Box
    anatomy: Anatomy
    orientation: Orientation
    side_basis: SideBasis
    width_mm: float  # of a source pixel
    size_objection: str | None  # why that is not the header's, though the header gives one

    @property
    def measurable(self) -> bool:
        return self.film.spacing_mm is not None and self.size_objection is None

    @property
    def reason_to_skip(self) -> str | None:
        if self.anatomy.view is not View.FRONTAL:
            return REASONS[self.anatomy.view]
        if self.anatomy.doubtful:
            return "The anatomy could not be made out well enough to place a stone."
        if not shows_urinary_tract(self.anatomy.places):
            return "The image shows too little of the urinary tract."
        if self.width_mm > COARSEST_MM:
            return f"The image is too coarse to show a stone: about {self.width_mm:.1f} mm to a pixel."
        if max(self.film.pixels[self.field].shape) * self.width_mm > LONGEST_FIELD_MM:
            return "The image shows far more than the abdomen."
        return None

    def working(self, spacing_mm: float) -> WorkingFilm:
        return WorkingFilm.of(self.film, self.field, self.orientation, self.width_mm, spacing_mm)


def survey(film: Film, network: Callable[[Image], list[Image]]) -> Survey:
    field = exposed_field(film.pixels)
    pixels = film.pixels[field]
    step = max(1, min(pixels.shape) // (3 * INPUT_PX))
    thumbnail = resize(pixels[::step, ::step], (INPUT_PX, INPUT_PX))
    stated = film.orientation or Orientation()
    anatomy = read_anatomy(network, np.ascontiguousarray(stated.apply(thumbnail)))

    orientation, side_basis = stated, film.side_basis
    if anatomy.quarter_turns and anatomy.view is View.FRONTAL and not anatomy.doubtful:
        turns = -anatomy.quarter_turns if stated.mirrored else anatomy.quarter_turns
        orientation = Orientation((stated.quarter_turns + turns) % 4, stated.mirrored)
        if film.orientation:
            # A header that is wrong about the head cannot be trusted about left and right.
            side_basis = SideBasis.UNKNOWN

    height, width = film.pixel_size
    size = pixels.shape[0] * height / width, float(pixels.shape[1])
    by_anatomy = anatomy.atlas_mm_per_unit(*(size[::-1] if orientation.swaps_axes else size))
    objection = size_objection(film, by_anatomy)
    width_mm = width if film.spacing_mm and not objection else by_anatomy
    return Survey(film, field, anatomy, orientation, side_basis, width_mm, objection)
