"""Which objects an outcome gets."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.imaging.radiograph import Radiograph
from kubnode.results import wording
from kubnode.results.capture import encode_capture
from kubnode.results.header import KINDS, Header
from kubnode.results.presentation import encode_presentation_state
from kubnode.results.report import encode_report
from kubnode.results.segmentation import encode_segmentation


def encode_results(
    header: Header, radiograph: Radiograph | None, overlay: NDArray[np.uint8], kinds: Collection[str]
) -> dict[str, Dataset]:
    encoders: dict[str, Callable[[], Dataset]] = {"sc": lambda: encode_capture(header, overlay)}
    if wording.was_analysed(header.analysis):
        encoders["sr"] = lambda: encode_report(header)
    if radiograph and header.analysis.stones:
        encoders["seg"] = lambda: encode_segmentation(header, radiograph.film)
        if not radiograph.stored_in_colour:  # a greyscale presentation state may not refer to such an image
            encoders["gsps"] = lambda: encode_presentation_state(header, radiograph)
    return {kind: encoders[kind]() for kind in KINDS if kind in kinds and kind in encoders}
