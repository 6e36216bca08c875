"""The result of one job, and the steps towards it that a film and a CT series share."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import Radiograph
from kubnode.dicom.read.overlay_planes import OverlayPlanes
from kubnode.dicom.write.origin import is_own_result
from kubnode.findings import Analysis, Film, ModelIdentity, Outcome, Volume
from kubnode.geometry import outline_to_json
from kubnode.report.summary import summarise


@dataclass(frozen=True, eq=False)
class Result:
    source: Dataset  # the film, or the first slice; the objects copy its patient and study
    source_uids: tuple[str, ...]
    analysis: Analysis
    radiograph: Radiograph | None = None  # both are None if no pixels were decoded
    series: CtSeries | None = None
    pixels_digest: str | None = None  # a film's is set with its key

    # The rest is set when the objects are written, which `examine_film` and `examine_series` do not do.
    key: str = ""  # every UID of the objects derives from it
    planes: OverlayPlanes | None = None  # of a film
    objects: dict[str, Dataset] = field(default_factory=dict)  # by kind; CT key images are "sc-1", "sc-2"...
    overlay: NDArray[np.uint8] | None = None  # the first capture, RGB
    comparison: dict[str, Any] | None = None  # the content of comparison.json, if the objects are of one

    @property
    def film(self) -> Film | None:
        return self.radiograph.film if self.radiograph else None

    @property
    def volume(self) -> Volume | None:
        return self.series.volume if self.series else None

    def slice_digests(self) -> str | None:
        """One for each slice of a CT. They tell whether a longer series holds all of these slices."""
        slices = self.volume.hu if self.volume else ()
        return " ".join(f"{zlib.crc32(hu[::4].tobytes()):x}" for hu in slices) or None

    def geometry(self) -> dict[str, Any] | None:
        """What shows its marks on the source images later, without the model."""
        if series := self.series:
            turn, shape = series.turn, (len(series.frames), *series.frames[0].grid.shape)
            outlines = [series.source_masks(stone.mask) for stone in self.analysis.ct_stones]
            slices = [stone.mask.widest_slice for stone in self.analysis.ct_stones]
        elif film := self.film:
            turn, shape = self.analysis.orientation, (1, *film.shape)
            outlines = [{0: stone.source_mask} for stone in self.analysis.film_stones]
            slices = [0] * len(outlines)
        else:
            return None
        return {
            "shape": list(map(int, shape)),
            "orientation": [int(turn.quarter_turns), bool(turn.mirrored)],
            "marks": [
                {"slice": index, "outline": outline_to_json(outline)}
                for index, outline in zip(slices, outlines, strict=True)
            ],
        }

    def summary(self) -> dict[str, Any]:
        """Its entry in findings.json."""
        with no_dicom_warnings():
            entry = summarise(self.source, self.source_uids, self.analysis, self.series)
        if self.comparison:
            entry |= {"comparison": self.comparison, "report": self.comparison["report"]}
        return entry


def check_not_own_result(source: Dataset) -> None:
    if is_own_result(source):
        raise OutOfScope("This is one of kubnode's own results.")


def analysis_for_error(error: Unreadable | OutOfScope, model: ModelIdentity, abdominal: bool) -> Analysis:
    outcome = Outcome.FAILED if isinstance(error, Unreadable) else Outcome.SKIPPED
    return Analysis(outcome, model, reason=str(error), abdominal=abdominal)


def with_header_body_part(analysis: Analysis, header_says_abdomen: bool | None) -> Analysis:
    """The model may be wrong about the body part, and a missing result would be read as a negative."""
    return replace(analysis, abdominal=True) if header_says_abdomen else analysis


@contextmanager
def no_dicom_warnings() -> Iterator[None]:
    """pydicom's warnings quote each invalid value, which would put patient details in the log."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")
        yield
