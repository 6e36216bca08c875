"""Which objects an outcome gets."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode import findings
from kubnode.dicom.read.film import Radiograph
from kubnode.dicom.write.gsps import encode_presentation_state
from kubnode.dicom.write.header import KINDS, Header, object_name
from kubnode.dicom.write.sc import encode_capture
from kubnode.dicom.write.seg import encode_film_segmentation, encode_series_segmentation
from kubnode.dicom.write.sr import encode_report
from kubnode.report.pictures.ct import draw_key_images


def encode_results(
    header: Header, radiograph: Radiograph | None, overlay: NDArray[np.uint8], kinds: Collection[str]
) -> dict[str, Dataset]:
    """By name: the kind, or for a CT's key images "sc-1", "sc-2" and so on."""
    series = header.series
    encoders: dict[str, Callable[[], Dataset]] = {"sc": lambda: encode_capture(header, overlay)}
    if findings.was_analysed(header.analysis):
        encoders["sr"] = lambda: encode_report(header)
    if radiograph and header.analysis.stones:
        encoders["seg"] = lambda: encode_film_segmentation(header, radiograph.film)
        if not radiograph.stored_in_colour:  # a greyscale presentation state may not refer to such an image
            encoders["gsps"] = lambda: encode_presentation_state(header, radiograph)
    if series and header.analysis.stones:
        encoders["seg"] = lambda: encode_series_segmentation(header, series)
    objects = {kind: encoders[kind]() for kind in KINDS if kind in kinds and kind in encoders}
    if series and "sc" in kinds:
        for page, (frame, picture) in enumerate(draw_key_images(series, header.analysis), 1):
            objects[object_name("sc", page)] = encode_capture(header, picture, page, frame)
    return objects
