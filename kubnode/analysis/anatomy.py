"""What the anatomy network says of a film: what it shows, which way is up, and where each pixel lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from kubnode.analysis import atlas
from kubnode.analysis.contrast import clahe, normalise
from kubnode.analysis.filters import Image, as_image, blur, resize
from kubnode.geometry import Orientation, Shape

INPUT_PX = 256
PLACE_UNIT_MM = 100.0  # the network gives places in these
LEAST_SURE_OF_UP = 0.4
LEAST_SURE_TO_TURN = 0.65
MOST_BENT_MM = 17.0
SCOLIOSIS_ALLOWANCE = 1.0  # in logits
CONTRAST_ALLOWANCE = 1.5


class View(StrEnum):
    """The network's classes, in its order."""

    FRONTAL = "frontal"
    OTHER = "other"
    LATERAL = "lateral"
    CONTRAST = "contrast"
    INFANT = "infant"
    INVERTED = "inverted"


@dataclass(frozen=True, eq=False)
class Anatomy:
    view: View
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
        """The scale of a film of this size in any unit, were the patient of average build."""
        rows, columns = (np.indices(self.places.shape[:2]) + 0.5).reshape(2, -1)
        grid = np.stack(
            [columns * width / self.places.shape[1], rows * height / self.places.shape[0]], axis=1
        )
        places = self.places.reshape(-1, 2)
        weights = np.exp(-((places[:, 0] / 130) ** 2) - ((places[:, 1] + 20) / 230) ** 2)[:, None] + 1e-6
        design = np.hstack([grid, np.ones((len(grid), 1))])
        affine = np.linalg.lstsq(design * weights, places * weights, rcond=None)[0]
        return float(np.sqrt(abs(np.linalg.det(affine[:2]))))


def anatomy_channels(image: Image) -> Image:
    """The anatomy network's input: the whole field stretched to a square."""
    square = normalise(resize(image, (INPUT_PX, INPUT_PX)))
    fine, coarse = clahe(square, 4.0, spacing_mm=1.5), clahe(square, 2.0, spacing_mm=0.75)
    return as_image(cv2.merge([square, fine, coarse])) * 4 - 2


def read_anatomy(network: Callable[[Image], list[Image]], image: Image) -> Anatomy:
    """Looks at all four turns, so that the answer does not depend on how the image lies."""
    channels = anatomy_channels(image)
    places, views, turns = network(np.stack([np.rot90(channels, turn) for turn in range(4)]))
    votes = sum(np.roll(_log_softmax(turns[turn]), turn) for turn in range(4))
    upright = int(np.argmax(votes))
    mirror_places, mirror_views, _ = network(Orientation(upright, mirrored=True).apply(channels)[None])
    mirrored_back = mirror_places[0, :, ::-1] * np.array([-1, 1], dtype=np.float32)
    plane, bends = _split_off_plane(as_image((places[upright] + mirrored_back) * (PLACE_UNIT_MM / 2)))
    # An abdomen leaves no doubt which way is up, and its places make an orderly map. Other things seldom do.
    sure_of_up = np.exp(np.max(votes) / 4) >= (LEAST_SURE_TO_TURN if upright else LEAST_SURE_OF_UP)
    orderly = np.median(np.linalg.norm(bends, axis=2)) <= MOST_BENT_MM
    doubtful = not (sure_of_up and orderly)
    logits = (views.sum(axis=0) + views[upright] + 2 * mirror_views[0]) / 7
    # Contrast is far commoner in training than among real films, and a staghorn or teeth can look like it.
    logits[list(View).index(View.CONTRAST)] -= CONTRAST_ALLOWANCE
    if not doubtful:
        # A twisted spine looks lateral too, but a true lateral view makes no such map.
        logits[list(View).index(View.LATERAL)] -= SCOLIOSIS_ALLOWANCE
    return Anatomy(list(View)[int(np.argmax(logits))], upright, plane + blur(bends, 1.0), doubtful)


def _split_off_plane(places: Image) -> tuple[Image, Image]:
    """The best affine map, and what is left over."""
    cells = np.indices(places.shape[:2]).reshape(2, -1).T
    design = np.column_stack([cells, np.ones(len(cells))])
    fitted = design @ np.linalg.lstsq(design, places.reshape(-1, 2), rcond=None)[0]
    plane = as_image(fitted.reshape(places.shape))
    return plane, places - plane


def _log_softmax(logits: Image) -> Image:
    return as_image(logits - np.logaddexp.reduce(logits))
