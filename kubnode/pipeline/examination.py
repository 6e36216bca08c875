"""What came of looking at one job's images, before anything is encoded."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydicom import Dataset

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import Radiograph
from kubnode.dicom.read.scope import ct_meant_for_abdomen, is_ct, says_abdominal
from kubnode.dicom.write.origin import is_own_result
from kubnode.findings import Analysis, Film, ModelIdentity, Outcome, Volume


@dataclass(frozen=True, eq=False)
class Examination:
    source: Dataset  # whose identity the results take: the film, or the first slice
    uids: tuple[str, ...]  # of the instances that it is about
    analysis: Analysis
    radiograph: Radiograph | None = None  # both are None where there was no picture to look at
    series: CtSeries | None = None

    @property
    def film(self) -> Film | None:
        return self.radiograph.film if self.radiograph else None

    @property
    def volume(self) -> Volume | None:
        return self.series.volume if self.series else None


def unseen(error: Unreadable | OutOfScope, model: ModelIdentity, abdominal: bool) -> Analysis:
    outcome = Outcome.FAILED if isinstance(error, Unreadable) else Outcome.SKIPPED
    return Analysis(outcome, model, reason=str(error), abdominal=abdominal)


def check_foreign(source: Dataset) -> None:
    if is_own_result(source):
        raise OutOfScope("This is one of kubnode's own results.")


def heed_body_part(analysis: Analysis, source: Dataset) -> Analysis:
    """The model may be wrong about the body part, and silence would be read as a negative."""
    named = ct_meant_for_abdomen(source) if is_ct(source) else says_abdominal(source)
    return replace(analysis, abdominal=True) if named else analysis


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of every sloppy value and quotes it, which would put patient details in the log."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")
        yield
