"""The digest from which every UID of a result derives."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.overlay_planes import OverlayPlanes
from kubnode.dicom.write.identity import filed_by
from kubnode.findings import Analysis, Film

# Increase this whenever the same image and model would give different objects.
RESULT_VERSION = 3


def film_key(
    source: Dataset, film: Film | None, analysis: Analysis, planes: OverlayPlanes | None = None
) -> str:
    """Equal for a resend, even one transcoded without loss; new for a corrected image or another model."""
    facts = [*_facts(source, analysis), _geometry(film) if film else None]
    digest = hashlib.sha256(json.dumps(facts).encode())
    if film:
        digest.update(_little_endian(film.pixels))
    if planes and planes.pixels.any():  # a marker may be all that was corrected
        digest.update(planes.pixels.data)
    return digest.hexdigest()


def series_key(
    source: Dataset, uids: Collection[str], series: CtSeries | None, pixels: str | None, analysis: Analysis
) -> str:
    """As `film_key`, and equal in whatever order the slices came. `pixels` is the volume's digest."""
    facts = [*_facts(source, analysis), sorted(uids), pixels]
    if series:
        volume = series.volume
        places = np.vstack([volume.corners_mm, volume.row_step_mm, volume.column_step_mm])
        facts += [[(frame.uid, frame.number) for frame in series.frames], (places.round(4) + 0.0).tolist()]
        facts += [volume.hu.shape, volume.thickness_mm, volume.contrast_claimed]
        facts += [series.turn.quarter_turns, series.turn.mirrored]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def pixels_digest(pixels: NDArray[np.integer[Any]]) -> str:
    return hashlib.sha256(_little_endian(pixels)).hexdigest()


def _facts(source: Dataset, analysis: Analysis) -> list[object]:
    return [
        RESULT_VERSION,
        [tags.text(source, keyword) for keyword in ("SeriesInstanceUID", "SOPInstanceUID")],
        filed_by(source),
        [analysis.model.digest, analysis.model.threshold],
        analysis.reason,  # a corrected age or view changes the outcome and nothing else here
        *filter(None, [analysis.size_objection]),
    ]


def _little_endian(pixels: NDArray[np.integer[Any]]) -> memoryview:
    return np.ascontiguousarray(pixels, dtype=pixels.dtype.newbyteorder("<")).data


def _geometry(film: Film) -> list[object]:
    turn = [film.orientation.quarter_turns, film.orientation.mirrored] if film.orientation else None
    return [film.shape, [round(size, 6) for size in film.pixel_size], film.size_basis, turn, film.side_basis]
