"""The presentation state: outlines that a viewer can switch on over the original film."""

from fractions import Fraction

import numpy as np
from highdicom import pr
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from kubnode.dicom.read.film import Radiograph
from kubnode.dicom.read.greys import Lut, Transform, read_transform
from kubnode.dicom.write.header import Header
from kubnode.dicom.write.references import outline
from kubnode.dicom.write.seg import COLOUR
from kubnode.findings import Film, FilmStone
from kubnode.report import text

_LINE_HEIGHT = 0.025  # of the display
_DASHES = 10
_PLANES_LAYER = "OVERLAYS"
_ACTIVATION_LAYER = 0x1001


def encode_presentation_state(header: Header, radiograph: Radiograph) -> Dataset:
    film, stones = radiograph.film, header.analysis.film_stones
    source = header.stand_in(*film.shape)
    planes = header.overlay_planes
    beneath = [pr.GraphicLayer(_PLANES_LAYER, 1, "The overlay planes of the image")] if planes else []
    layer = pr.GraphicLayer("STONES", 1 + len(beneath), text.RESEARCH_USE, COLOUR)
    annotation = pr.GraphicAnnotation(
        [source],
        layer,
        graphic_objects=[
            pr.GraphicObject("POLYLINE", line, "PIXEL") for stone in stones for line in _lines(stone)
        ],
        text_objects=[*map(_label, stones), *_footer(text.statements(header.analysis))],
    )
    state = pr.GrayscaleSoftcopyPresentationState(
        [source],
        content_label="STONES",
        content_description=text.RESEARCH_USE,
        graphic_layers=[*beneath, layer],
        graphic_annotations=[annotation],
        **header.arguments("gsps"),
    )
    state.ContentCreatorName = ""
    # A presentation state hides each overlay plane of the image that it does not activate (PS3.3 C.11.7).
    for group in planes.groups if planes else ():
        state.add_new((group, _ACTIVATION_LAYER), "CS", _PLANES_LAYER)
    _keep_shape(state.DisplayedAreaSelectionSequence[0], film)
    _keep_greys(state, read_transform(header.source), radiograph.value_range)
    return header.finish(state)


def _lines(stone: FilmStone) -> list[NDArray[np.float64]]:
    """Each dash is a line of its own, since a viewer may ignore a line style."""
    corners = outline(stone.source_mask)
    if not text.is_possible(stone):
        return [corners]
    along = np.cumsum([0, *np.linalg.norm(np.diff(corners, axis=0), axis=1)])
    dashes = (np.arange(_DASHES)[:, None] + np.linspace(0, 0.55, 6)) * along[-1] / _DASHES
    return list(np.stack([np.interp(dashes, along, axis) for axis in corners.T], axis=-1))


def _label(stone: FilmStone) -> pr.TextObject:
    size = f": {text.describe_size(stone)}" if stone.long_axis_mm is not None else ""
    corner = (float(stone.source_mask.right), float(stone.source_mask.bottom))
    return pr.TextObject(
        f"{stone.number}{' (possible)' if text.is_possible(stone) else ''}{size}",
        "PIXEL",
        anchor_point=corner,
        anchor_point_visible=False,
    )


def _footer(lines: list[str]) -> list[pr.TextObject]:
    tops = 0.99 - _LINE_HEIGHT * np.arange(len(lines), 0, -1)
    return [
        pr.TextObject(line, "DISPLAY", (0.01, top, 0.99, top + _LINE_HEIGHT), text_justification="LEFT")
        for line, top in zip(lines, tops.tolist(), strict=True)
    ]


def _keep_shape(area: Dataset, film: Film) -> None:
    height, width = film.pixel_size
    aspect = Fraction(height / width).limit_denominator(1000)
    area.PresentationPixelAspectRatio = [aspect.numerator, aspect.denominator]
    del area.PixelOriginInterpretation  # for tiled images only


def _keep_greys(state: Dataset, transform: Transform, value_range: tuple[float, float]) -> None:
    """A presentation state replaces the image's own grey transforms, so it has to repeat them."""
    if transform.modality_lut:
        state.ModalityLUTSequence = [_table(transform.modality_lut)]
        state.ModalityLUTSequence[0].ModalityLUTType = "US"
    elif (transform.slope, transform.intercept) != (1, 0):
        state.RescaleSlope = format_number_as_ds(transform.slope)
        state.RescaleIntercept = format_number_as_ds(transform.intercept)
        state.RescaleType = "US"
    voi = Dataset()
    if transform.voi_lut:
        voi.VOILUTSequence = [_table(transform.voi_lut)]
    else:
        low, high = value_range
        window = transform.window or ((low + high + 1) / 2, high - low + 1)
        voi.WindowCenter, voi.WindowWidth = map(format_number_as_ds, window)
        if transform.window and transform.sigmoid:
            voi.VOILUTFunction = "SIGMOID"
    state.SoftcopyVOILUTSequence = [voi]
    state.PresentationLUTShape = "INVERSE" if transform.inverted else "IDENTITY"


def _table(lut: Lut) -> Dataset:
    item = Dataset()
    item.add_new(
        "LUTDescriptor", "SS" if lut.first < 0 else "US", [lut.entries.size % 65536, lut.first, lut.bits]
    )
    item.add_new("LUTData", "OW", lut.entries.astype(np.uint8 if lut.bits == 8 else "<u2").tobytes())
    return item
