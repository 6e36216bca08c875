"""One labelled CT series, or one labelled slice. Like a film's case, they hold paths and no pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.datasets.case import Case, Extent, Label, Use, patient_group
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.nifti import is_nifti, read_volume
from kubnode.datasets.pictures import read_grey
from kubnode.datasets.wrap import wrap_nifti
from kubnode.dicom.read.ct.series import read_series
from kubnode.findings import Site, Volume
from kubnode.geometry import VoxelMask

Indices = NDArray[np.intp]  # the slice, row and column of some voxels

_ORGAN_MM3, _ORGAN_HU = 2000, 100  # no stone is as large and as faint as this
_MAX_APART = 100  # times, between a stated volume and its mask's


@dataclass(frozen=True)
class SliceCase(Case):
    def pixels(self) -> NDArray[np.uint8]:
        if (grey := read_grey(self.path)).dtype != np.uint8:
            raise DatasetError.at(self.path, "is not 8-bit; give a windowed slice, or the whole series")
        return np.asarray(grey, np.uint8)

    def mask(self) -> NDArray[np.bool_] | None:
        """None unless every stone is outlined."""
        stones, drawn = self.stones(), np.zeros(self.shape, bool)
        for stone in stones:
            drawn[stone.mask.box] |= stone.mask.pixels
        return drawn if self.located and all(stone.extent is Extent.OUTLINE for stone in stones) else None


@dataclass(frozen=True)
class LabelledCtStone:
    mask: VoxelMask  # on the Volume
    site: Site | None = None
    long_axis_mm: float | None = None  # where the dataset states it; else measure the mask
    volume_mm3: float | None = None  # likewise
    extent: Extent = Extent.OUTLINE  # a point's mask is made from the HU around it


@dataclass(frozen=True)
class ValueNote:
    """What a mask cannot say about the stone that has one of its values."""

    where: str  # the note's place in its file, for messages
    value: int
    site: Site | None = None
    long_axis_mm: float | None = None
    volume_mm3: float | None = None


class SeriesOutlines(Protocol):
    """A NIfTI mask, a DICOM SEG, or points."""

    @property
    def path(self) -> Path: ...

    @property
    def extent(self) -> Extent: ...

    def place(self, volume: Volume) -> Iterator[tuple[int, Indices]]:
        """Each value or segment number that is a stone, with its voxels."""


@dataclass(frozen=True)
class SeriesCase:
    name: str  # the path of its file or folder within the dataset
    files: tuple[Path, ...]
    label: Label
    patient: str | None = None
    site: Site | None = None  # of the stones that have no note
    outlines: tuple[SeriesOutlines, ...] = ()
    notes: tuple[ValueNote, ...] = ()
    fingerprint: str | None = None  # None for a series that is skipped: volume() raises OutOfScope
    use: Use | None = None
    model_labelled: bool = False  # no person has checked the label

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def group(self) -> str:
        return patient_group(self.patient, self.name)

    @property
    def located(self) -> bool:
        """It is known where its stones are, if it has any."""
        return bool(self.outlines) or self.label is Label.NORMAL

    def sources(self) -> list[Path] | list[Dataset]:
        """What the pipeline takes."""
        return wrap_nifti(self.path) if is_nifti(self.path) else list(self.files)

    def volume(self) -> Volume:
        return read_volume(self.path) if is_nifti(self.path) else read_series(self.files).volume

    def stones(self, volume: Volume) -> tuple[LabelledCtStone, ...]:
        """Each connected piece of each value. A value that has a note is one stone, whatever its pieces."""
        stones, notes, seen = list[LabelledCtStone](), {note.value: note for note in self.notes}, set()
        for outlines in self.outlines:
            for value, indices in outlines.place(volume):
                if outlines is not self.outlines[0]:  # points beside a mask; the notes are the mask's
                    mask = _mask_of(indices)
                    if not any(_overlap(mask, stone.mask) for stone in stones):
                        stones.append(LabelledCtStone(mask, self.site, extent=outlines.extent))
                    continue
                seen.add(value)
                if note := notes.get(value):
                    found = [_mask_of(indices)]
                    _check_stated_volume(note, _about_mm3(found[0], volume))
                    stones.append(
                        LabelledCtStone(
                            found[0],
                            note.site or self.site,
                            note.long_axis_mm,
                            note.volume_mm3,
                            outlines.extent,
                        )
                    )
                else:
                    found = _pieces(_mask_of(indices))
                    stones += [LabelledCtStone(mask, self.site, extent=outlines.extent) for mask in found]
                _check_dense(outlines.path, value, found, volume)
        for note in self.notes:
            if note.value not in seen or notes[note.value] is not note:
                fault = "is listed twice for" if note.value in seen else "is no stone of"
                raise DatasetError.at(note.where, f"the value {note.value} {fault} {self.name}")
        return tuple(sorted(stones, key=lambda stone: stone.mask.corner))

    def mask(self, volume: Volume) -> NDArray[np.bool_] | None:
        if not self.located:
            return None
        drawn = np.zeros(volume.hu.shape, bool)
        for stone in self.stones(volume):
            drawn[stone.mask.box] |= stone.mask.voxels
        return drawn


def _overlap(one: VoxelMask, other: VoxelMask) -> bool:
    return not set(map(tuple, one.indices.tolist())).isdisjoint(map(tuple, other.indices.tolist()))


def _about_mm3(mask: VoxelMask, volume: Volume) -> float:
    return float(np.count_nonzero(mask.voxels) * np.median(volume.slabs_mm) * np.prod(volume.spacing_mm))


def _mask_of(indices: Indices) -> VoxelMask:
    corner = indices.min(axis=0)
    voxels = np.zeros(np.ptp(indices, axis=0) + 1, bool)
    voxels[*(indices - corner).T] = True
    return VoxelMask(tuple(corner.tolist()), voxels)


def _pieces(mask: VoxelMask) -> list[VoxelMask]:
    """The connected pieces. Voxels that touch at a corner are connected."""
    from scipy import ndimage  # slow to import, and films do not need it

    numbers, _ = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    return [
        VoxelMask(tuple(np.add(mask.corner, [side.start for side in box]).tolist()), numbers[box] == number)
        for number, box in enumerate(ndimage.find_objects(numbers), start=1)
    ]


def _check_stated_volume(note: ValueNote, counted_mm3: float) -> None:
    """Millilitres, or 1,204 read as a decimal, are out by a thousand."""
    if note.volume_mm3 and not 1 / _MAX_APART < note.volume_mm3 / counted_mm3 < _MAX_APART:
        raise DatasetError.at(
            note.where,
            f"volume_mm3 is {note.volume_mm3:g}, and the mask holds {counted_mm3:.0f}; "
            "give cubic millimetres, with no thousands separator",
        )


def _check_dense(path: Path, value: int, masks: list[VoxelMask], volume: Volume) -> None:
    """A label map often holds organs too, and each would count as a missed stone."""
    for mask in masks:
        if _about_mm3(mask, volume) > _ORGAN_MM3 and np.median(volume.hu[mask.box][mask.voxels]) < _ORGAN_HU:
            raise DatasetError.at(
                path,
                f"its value {value} covers soft tissue; name the values that are stones with --stone-class",
            )
