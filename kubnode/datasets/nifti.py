"""NIfTI files: where their voxels lie in the patient, and a CT among them as a Volume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.errors import DatasetError, reading
from kubnode.dicom.read.errors import MAX_VOXELS
from kubnode.findings import Volume

NIFTI_SUFFIXES = (".nii", ".nii.gz")

_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}
_MIN_RANGE_HU = 100  # fat and muscle alone differ by more


@dataclass(frozen=True, eq=False)
class Nifti:
    """Turned as a Volume is: slices from the head, rows from the front, columns from the right."""

    stored: NDArray[Any]
    slope: float
    intercept: float
    steps_mm: NDArray[np.float64]  # to the next slice, row and column, in DICOM's patient coordinates
    corner_mm: NDArray[np.float64]

    def values(self, index: int) -> NDArray[np.float32]:
        return np.asarray(self.stored[index] * np.float32(self.slope) + self.intercept, np.float32)

    def places_mm(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self.corner_mm + indices @ self.steps_mm)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_SUFFIXES)


def read_nifti(path: Path) -> Nifti:
    import nibabel  # slow to import, and most runs meet no NIfTI file
    from nibabel import orientations

    with reading(path):
        image: Any = nibabel.load(path, mmap=False)
        shape = image.shape[:3]
        if len(shape) < 3 or np.prod(image.shape[3:]) != 1 or image.get_data_dtype().kind not in "iuf":
            raise DatasetError.at(path, f"is {' x '.join(map(str, image.shape))}; save one grey 3D volume")
        if (voxels := np.prod(shape, dtype=float)) > MAX_VOXELS:
            raise DatasetError.at(path, f"has {voxels:,.0f} voxels; the most is {MAX_VOXELS:,}")
        affine: Any = _affine(path, image.header)
        turn: Any = orientations.ornt_transform(  # type: ignore[no-untyped-call]
            orientations.io_orientation(affine),  # type: ignore[no-untyped-call]
            orientations.axcodes2ornt("IPL"),  # type: ignore[no-untyped-call]
        )
        stored = orientations.apply_orientation(image.dataobj.get_unscaled().reshape(shape), turn)  # type: ignore[no-untyped-call]
        affine = affine @ orientations.inv_ornt_aff(turn, shape)  # type: ignore[no-untyped-call]
    # NIfTI's x and y point to the right and the front; DICOM's to the left and the back.
    columns = affine[:3].T * (-1, -1, 1) * _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
    return Nifti(stored, float(image.dataobj.slope), float(image.dataobj.inter), columns[:3], columns[3])


def read_volume(path: Path) -> Volume:
    """Raises DatasetError unless it is in HU and says how the patient lies."""
    nifti = read_nifti(path)
    slice_step, row_step, column_step = nifti.steps_mm
    if abs(row_step @ column_step) > 1e-3 * np.linalg.norm(row_step) * np.linalg.norm(column_step):
        raise DatasetError.at(path, "has skewed axial slices; resample it to a grid with right angles")
    hu = np.empty(nifti.stored.shape, np.int16)
    for index in range(len(hu)):
        hu[index] = np.nan_to_num(nifti.values(index), nan=-1024).clip(-1024, 32767).round()
    if (low := int(hu.min())) >= 0 or int(hu.max()) - low < _MIN_RANGE_HU:
        raise DatasetError.at(
            path, f"is not a CT in Hounsfield units: its values run from {low} to {hu.max()}"
        )
    normal = np.cross(row_step, column_step)
    thickness_mm = float(abs(slice_step @ normal) / np.linalg.norm(normal))
    corners_mm = nifti.corner_mm + np.outer(np.arange(len(hu)), slice_step)
    return Volume(hu, corners_mm, row_step, column_step, thickness_mm)


def _affine(path: Path, header: Any) -> NDArray[np.float64]:
    """Without one, nibabel would guess, and a guess may swap the sides."""
    stated = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    handedness = {np.sign(np.linalg.det(form)) for form in stated}
    if not stated or not handedness <= {-1, 1}:
        raise DatasetError.at(path, "does not say how the patient lies: save it with an sform or a qform")
    if len(handedness) > 1:
        raise DatasetError.at(
            path, "has an sform and a qform that mirror each other, so its sides are unknown"
        )
    return np.asarray(stated[0])
