"""The digest from which every UID of a result derives."""

import hashlib
import json

import numpy as np
from pydicom import Dataset

from kubnode.findings import Analysis, Film
from kubnode.imaging import tags
from kubnode.results.identity import FILED_BY, clean_identity

# Raise this whenever the same image and model would give different objects.
RESULT_VERSION = 1


def result_key(source: Dataset, film: Film | None, analysis: Analysis) -> str:
    """Equal for a resend, even one transcoded without loss; new for a corrected image or another model."""
    identity = clean_identity(source)
    facts = [
        RESULT_VERSION,
        [tags.text(source, keyword) for keyword in ("SeriesInstanceUID", "SOPInstanceUID")],
        [tags.text(identity, keyword) for keyword in FILED_BY],
        [analysis.model.digest, analysis.model.threshold],
        analysis.reason,  # a corrected age or view changes the outcome and nothing else here
        _geometry(film) if film else None,
    ]
    digest = hashlib.sha256(json.dumps(facts).encode())
    if film:
        digest.update(np.ascontiguousarray(film.pixels, dtype="<u2").data)
    return digest.hexdigest()


def _geometry(film: Film) -> list[object]:
    lie = [film.orientation.quarter_turns, film.orientation.mirrored] if film.orientation else None
    return [film.shape, [round(size, 6) for size in film.pixel_size], film.size_basis, lie, film.side_basis]
