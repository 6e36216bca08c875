"""All that choosing a series needs to know of one CT instance."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated

from pydantic import Field, TypeAdapter
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from kubnode.dicom import tags
from kubnode.dicom.read.ct import image_type
from kubnode.dicom.read.errors import MAX_SLICES
from kubnode.dicom.read.scope import ct_meant_for_abdomen, ct_says_abdominal, is_ct
from kubnode.interruption import checkpoint

NOT_CT = "Not a CT image, such as a dose report."
NOT_AXIAL = "The slices are not axial."
REFORMAT_NOT_AXIAL = "A reformat whose slices are not axial."
NO_GEOMETRY = "The header does not say where the slices lie, or how large a pixel is."

_MAX_TILTED = math.cos(math.radians(32))  # a gantry tilts by up to 30 degrees
_PIXEL_MM = (0.05, 5)
_THICKEST_MM = 20
_FARTHEST_MM = 1e5

# Series and SOP Instance UID. Some converters and de-identifiers reuse the second in every series.
InstanceKey = tuple[str, str]

# Later ones override earlier ones.
_MACROS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "ContrastBolusUsageSequence",
    "FrameContentSequence",
    "IrradiationEventIdentificationSequence",
    "MultienergyCTCharacteristicsSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
)


@dataclass(frozen=True)
class Grid:
    """What the slices of one volume must share."""

    shape: tuple[int, int]
    spacing_mm: tuple[float, ...]  # between rows, between columns
    orientation: tuple[float, ...]  # the direction along a row, then down a column
    frame_of_reference: str
    posture: str

    @property
    def footward(self) -> tuple[float, ...]:
        """The direction at right angles to the slices that leads to the feet."""
        ax, ay, az, bx, by, bz = self.orientation
        normal = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
        return tuple(-part if normal[2] > 0 else part for part in normal)

    @property
    def corner_rises_mm(self) -> tuple[float, ...]:
        """How far each corner of a slice lies above its first pixel. The last is the opposite corner."""
        down = self.shape[0] * self.spacing_mm[0] * self.orientation[5]
        along = self.shape[1] * self.spacing_mm[1] * self.orientation[2]
        return 0, down, along, down + along


@dataclass(frozen=True)
class Frame:
    """One slice: a classic instance, or one frame of an enhanced one."""

    uid: str  # of its instance
    number: int  # in that instance, from 1
    sop_class: str
    instance_number: int
    grid: Grid
    position_mm: tuple[float, ...]
    thickness_mm: float | None
    kernel: str
    sharp: bool
    derived: bool
    contrast_claimed: bool
    acquisition: str  # its Acquisition Number
    irradiation: str  # its Irradiation Event UID
    time_s: float | None
    reformat: bool = False

    @property
    def enhanced(self) -> bool:
        return self.sop_class != CTImageStorage

    @property
    def label(self) -> int | None:
        """The number under which a viewer shows it."""
        return self.number if self.enhanced else self.instance_number or None


@dataclass(frozen=True)
class CtInstance:
    """It holds no patient detail. Its JSON is stored, so a new field, here or in `Frame`, needs a default."""

    uid: str
    series_uid: str
    series_number: int | None
    abdominal: bool | None  # by its header; None where that names no body part
    frame_count: int
    frames: tuple[Frame, ...]  # those that could be part of a volume
    skip_reason: Annotated[str | None, Field(alias="objection")]  # of the first frame that could not
    span_mm: tuple[float, float] | None = None  # the lowest and the highest that it shows, in whatever plane
    names_other_part: bool = False  # as does the chest series of a study of chest and abdomen

    @property
    def key(self) -> InstanceKey:
        return self.series_uid, self.uid

    def to_json(self) -> str:
        return _JSON.dump_json(self, by_alias=True).decode()

    @staticmethod
    def from_json(text: str) -> CtInstance:
        return _JSON.validate_json(text)


_JSON = TypeAdapter(CtInstance)


def describe(header: Dataset) -> CtInstance:
    """Never raises: a header that is damaged, or no CT's, gives an instance with a reason to skip it."""
    instance_uid, count = _name(header, "SOPInstanceUID"), min(tags.frame_count(header), 2**31)
    found: list[Frame | str]
    heights: list[float] = []
    if not is_ct(header):
        found = [NOT_CT]
    elif count > MAX_SLICES:
        found = [f"The image has {count:,} slices; the limit is {MAX_SLICES:,}."]
    else:
        found = []
        for number, one in enumerate(frame_headers(header), 1):
            grid, position = _grid(one), _position(one)
            found.append(_frame(one, grid, position, instance_uid, number))
            heights += [position[2] + rise for rise in grid.corner_rises_mm] if grid and position else []
        found = found if len(found) == count else [NO_GEOMETRY]
    abdominal = ct_says_abdominal(header)
    return CtInstance(
        instance_uid,
        _name(header, "SeriesInstanceUID"),
        _integer(header, "SeriesNumber"),
        abdominal,
        count,
        tuple(frame for frame in found if isinstance(frame, Frame)),
        next((skip_reason for skip_reason in found if isinstance(skip_reason, str)), None),
        (min(heights), max(heights)) if heights else None,
        abdominal is not None and not ct_meant_for_abdomen(header),
    )


def _frame(
    header: Dataset, grid: Grid | None, position: tuple[float, ...] | None, instance_uid: str, number: int
) -> Frame | str:
    if skip_reason := image_type.kind_skip_reason(header):
        return skip_reason
    if grid is None or position is None:
        return NO_GEOMETRY
    reformat = image_type.is_reformat(header)
    leftward = max(abs(grid.orientation[0]), abs(grid.orientation[3]))
    if min(-grid.footward[2], leftward) < _MAX_TILTED:
        return REFORMAT_NOT_AXIAL if reformat else NOT_AXIAL
    thickness = tags.number(header, "SliceThickness") or 0
    if reformat and thickness > _THICKEST_MM:
        return image_type.PROJECTION
    return Frame(
        instance_uid,
        number,
        _name(header, "SOPClassUID"),
        _integer(header, "InstanceNumber") or 0,
        grid,
        position,
        thickness if 0 < thickness <= _THICKEST_MM else None,
        _name(header, "ConvolutionKernel"),
        image_type.is_sharp(header),
        image_type.is_derived(header),
        image_type.claims_contrast(header),
        _name(header, "FrameAcquisitionNumber") or _name(header, "AcquisitionNumber"),
        _name(header, "IrradiationEventUID"),
        _time_s(header),
        reformat,
    )


def _position(header: Dataset) -> tuple[float, ...] | None:
    position = tuple(tags.numbers(header, "ImagePositionPatient"))
    return position if len(position) == 3 and max(map(abs, position)) <= _FARTHEST_MM else None


def _grid(header: Dataset) -> Grid | None:
    shape = _integer(header, "Rows") or 0, _integer(header, "Columns") or 0
    spacing, cosines = tags.numbers(header, "PixelSpacing"), tags.numbers(header, "ImageOrientationPatient")
    if min(shape) < 2 or len(spacing) != 2 or len(cosines) != 6:
        return None
    along, down = cosines[:3], cosines[3:]
    errors = math.hypot(*along) - 1, math.hypot(*down) - 1, dot(along, down)
    if min(spacing) < _PIXEL_MM[0] or max(spacing) > _PIXEL_MM[1] or not all(abs(e) < 0.01 for e in errors):
        return None
    frame_of_reference, posture = _name(header, "FrameOfReferenceUID"), _name(header, "PatientPosition")
    return Grid(shape, tuple(spacing), tuple(cosines), frame_of_reference, posture)


def dot(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True))


def _time_s(header: Dataset) -> float | None:
    """Midnight exactly is what de-identification leaves, and counts as unknown."""
    stamp = tags.text(header, "FrameAcquisitionDateTime")
    if not stamp and (time := tags.text(header, "AcquisitionTime")):
        stamp = f"{tags.day(header, 'AcquisitionDate') or date(2000, 1, 1):%Y%m%d}{time.replace(':', '')}"
    match = re.match(r"\d{14}(\.\d{1,6})?", stamp or tags.text(header, "AcquisitionDateTime"), re.ASCII)
    try:
        moment = datetime.fromisoformat(f"{match[0][:8]}T{match[0][8:]}Z") if match else None
    except ValueError:
        return None
    return moment.timestamp() if moment and moment.timestamp() % 86400 else None


def _integer(header: Dataset, keyword: str) -> int | None:
    value = tags.number(header, keyword)
    return None if value is None or abs(value) >= 2**31 else int(value)


def _name(header: Dataset, keyword: str) -> str:
    """Fit for JSON and for any database."""
    return re.sub(r"[^ -~]", "?", tags.text(header, keyword)[:256])


def frame_headers(dataset: Dataset) -> Iterator[Dataset]:
    """One for each frame that the file describes."""
    per_frame = tags.items(dataset, "PerFrameFunctionalGroupsSequence")
    if not per_frame:
        yield dataset
        return
    shared = _flatten(dataset, *tags.items(dataset, "SharedFunctionalGroupsSequence"))
    for groups in per_frame[: tags.frame_count(dataset)]:
        checkpoint()
        yield _flatten(shared, groups)


def _flatten(header: Dataset, *groups: Dataset) -> Dataset:
    elements = dict(header.items())
    for group in groups:
        for macro in _MACROS:
            for item in tags.items(group, macro)[:1]:
                elements.update(item.items())
    return Dataset(elements)
