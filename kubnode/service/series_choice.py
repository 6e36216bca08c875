"""Which of a study's series are worth fetching, from the little that a query tells of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE

from kubnode.dicom.net.query import Series
from kubnode.dicom.read.scope import ct_says_abdominal
from kubnode.dicom.write.origin import is_own_result

_NO_SLICES = re.compile(
    r"\b(LOCALI[SZ]ER|SCOUT|TOPOGRAM|SURVIEW|DOSE ?(INFO|REPORT|RECORD)|PATIENT PROTOCOL)\b"
)
_REFORMAT = re.compile(r"\b(COR|CORONAL|SAG|SAGITTAL|MIP)\b")
_AXIAL = re.compile(r"\b(AX|AXIAL|TRA)\b")


def choose_series(
    found: Sequence[Series],
    study_description: str,
    modalities: Collection[str],
    rule: Callable[[Dataset], str | None],
    *,
    any_body_part: bool,
) -> tuple[list[Series], str]:
    """Those to fetch, and why the others are not. `rule` gives the peer's reason to skip a header."""
    wanted, reasons = [], []
    for series in found:
        header = _header(series, study_description)
        if series.modality not in (*modalities, "") or is_own_result(header):
            continue
        if reason := rule(header):
            reasons.append(reason)
        elif series.modality == "CT" and _NO_SLICES.search(_words(series)):
            reasons.append("A localizer or a dose report.")
        elif not any_body_part and ct_says_abdominal(header) is False:
            reasons.append("Its description or body part names another part of the body.")
        else:
            wanted.append(series)
    if any(series.modality == "CT" and not _is_reformat(series) for series in wanted):
        wanted = [series for series in wanted if not _is_reformat(series)]
    return wanted, " ".join(dict.fromkeys(reasons)) or f"It has no {' or '.join(modalities)} series."


def _header(series: Series, study_description: str) -> Dataset:
    """What its images' headers will say, as far as the archive has told."""
    header = Dataset()
    for keyword, value in {
        "SeriesInstanceUID": series.uid,
        "StudyDescription": study_description,
        "SeriesDescription": series.description,
        "BodyPartExamined": series.body_part,
        "StationName": series.station,
    }.items():
        header.add(DataElement(keyword, "UT", value, validation_mode=IGNORE))
    return header


def _is_reformat(series: Series) -> bool:
    words = _words(series)
    return series.modality == "CT" and bool(_REFORMAT.search(words)) and not _AXIAL.search(words)


def _words(series: Series) -> str:
    return " ".join(re.findall(r"[A-Z]+", series.description.upper()))
