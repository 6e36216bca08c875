"""A film's orientation and view, as far as its header gives them."""

import re

from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.findings import SideBasis
from kubnode.geometry import Orientation

# Patient Orientation: towards which of the patient's sides a row runs, and a column.
_FRONTAL = {
    ("L", "F"): Orientation(0),
    ("H", "L"): Orientation(1),
    ("R", "H"): Orientation(2),
    ("F", "R"): Orientation(3),
    ("R", "F"): Orientation(0, mirrored=True),
    ("H", "R"): Orientation(1, mirrored=True),
    ("L", "H"): Orientation(2, mirrored=True),
    ("F", "L"): Orientation(3, mirrored=True),
}
_NOT_FRONTAL = re.compile(r"\b(LL|RL|LAT|LATERAL|OBL|OBLIQUE|[LR][APL]O)\b(?! DECUB)")
_FROM_BEHIND = re.compile(r"\b(PA|POSTERO-?ANTERIOR)\b")


def read_orientation(dataset: Dataset) -> tuple[Orientation | None, SideBasis]:
    orientation = _FRONTAL.get(_directions(dataset))
    if orientation is not None:
        return orientation, SideBasis.TAG
    # Some devices mirror a PA view for display and some do not, so the view alone never flips a film.
    return None, SideBasis.UNKNOWN if _FROM_BEHIND.search(_view(dataset)) else SideBasis.ASSUMED


def is_frontal(dataset: Dataset) -> bool:
    """True unless the header says otherwise."""
    return not ({"A", "P"} & set(_directions(dataset)) or _NOT_FRONTAL.search(_view(dataset)))


def _directions(dataset: Dataset) -> tuple[str, str]:
    """The main direction of each axis; further letters only refine it."""
    match = re.fullmatch(r"([APLRHF]{1,3}) *\\ *([APLRHF]{1,3})", tags.term(dataset, "PatientOrientation"))
    return (match[1][0], match[2][0]) if match else ("", "")


def _view(dataset: Dataset) -> str:
    return f"{tags.term(dataset, 'ViewPosition')} {tags.meanings(dataset, 'ViewCodeSequence')}"
