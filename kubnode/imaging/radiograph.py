"""From a dataset to a film."""

from dataclasses import dataclass

from pydicom import Dataset

from kubnode.findings import Film
from kubnode.imaging.errors import NotJudged
from kubnode.imaging.greys import Greys, read_greys
from kubnode.imaging.orientation import read_orientation
from kubnode.imaging.pixels import Stored, decode, is_colour, one_channel
from kubnode.imaging.scope import age_years, check_radiograph, header_objection
from kubnode.imaging.spacing import read_pixel_aspect, read_spacing

MIN_SIDE_PX = 64


@dataclass(frozen=True)
class Radiograph:
    film: Film
    value_range: tuple[float, float]  # after the rescale or Modality LUT, as a window would count
    stored_in_colour: bool  # as RGB, even if it looks grey
    objection: str | None  # why the model cannot judge it, though it can still tell the body part


def read_film(dataset: Dataset) -> Film:
    """The film, if the model can judge it. Raises `Unreadable` or `NotJudged`."""
    check_radiograph(dataset)
    radiograph = read_radiograph(dataset)
    if radiograph.objection:
        raise NotJudged(radiograph.objection)
    return radiograph.film


def read_radiograph(dataset: Dataset) -> Radiograph:
    """Raises only where there is no picture to look at."""
    frame = decode(dataset)
    greys = read_greys(dataset, one_channel(frame))
    _check_picture(greys)
    orientation, side_basis = read_orientation(dataset)
    film = Film(
        greys.pixels,
        orientation=orientation,
        side_basis=side_basis,
        pixel_aspect=read_pixel_aspect(dataset),
        age_years=age_years(dataset),
        **read_spacing(dataset)._asdict(),
    )
    objection = header_objection(dataset) or _colour_objection(frame)
    return Radiograph(film, greys.value_range, frame.ndim == 3, objection)


def _check_picture(greys: Greys) -> None:
    rows, columns = greys.pixels.shape
    if min(rows, columns) < MIN_SIDE_PX:
        raise NotJudged(f"The image is too small: {rows} x {columns} pixels, with {MIN_SIDE_PX} the least.")
    if greys.value_range[0] == greys.value_range[1]:
        raise NotJudged("The image is blank.")


def _colour_objection(frame: Stored) -> str | None:
    return "The image is in colour; only grey radiographs are analysed." if is_colour(frame) else None
