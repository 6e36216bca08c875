"""Masks on a pixel or voxel grid, and the eight image orientations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)
Shape = tuple[int, int]

LARGEST_OUTLINE = 2**24  # pixels, in the bounding boxes of all its slices


@dataclass(frozen=True, eq=False)
class Mask:
    """Some pixels of a larger grid, kept as their bounding box."""

    top: int
    left: int
    pixels: NDArray[np.bool_]

    @classmethod
    def of(cls, pixels: NDArray[np.bool_], top: int = 0, left: int = 0) -> Mask:
        """Trim `pixels`, which has its corner at `top`, `left` and is not empty, to its bounding box."""
        rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
        trimmed = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(top + int(rows[0]), left + int(columns[0]), trimmed.copy())

    @property
    def bottom(self) -> int:
        return self.top + int(self.pixels.shape[0])

    @property
    def right(self) -> int:
        return self.left + int(self.pixels.shape[1])

    @property
    def box(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    @property
    def centre(self) -> tuple[float, float]:
        """The mean row and column."""
        rows, columns = np.nonzero(self.pixels)
        return self.top + float(rows.mean()), self.left + float(columns.mean())

    def on(self, shape: Shape) -> NDArray[np.bool_]:
        grid = np.zeros(shape, dtype=bool)
        grid[self.box] = self.pixels
        return grid


Outline = dict[int, Mask]  # by slice, on the source's own pixels; a film has only slice 0


def outline_to_json(outline: Outline) -> list[dict[str, Any]]:
    """`runs` are the lengths of the stretches outside and inside it, in turn, row after row."""
    sections = []
    for index, mask in sorted(outline.items()):
        starts = np.flatnonzero(np.diff(mask.pixels.ravel(), prepend=False))
        runs = np.diff(starts, prepend=0, append=mask.pixels.size).tolist()
        rows, columns = mask.pixels.shape
        box = {"top": int(mask.top), "left": int(mask.left), "rows": rows, "columns": columns}
        sections.append({"slice": int(index), **box, "runs": runs})
    return sections


def outline_from_json(sections: Sequence[Mapping[str, Any]]) -> Outline:
    """Raises ValueError."""
    outline, size = {}, 0
    try:
        for section in sections:
            box = [section[key] for key in ("slice", "top", "left", "rows", "columns")]
            (index, top, left, rows, columns), runs = box, list(section["runs"])
            if not all(type(number) is int and 0 <= number < 2**31 for number in (*box, *runs)):
                raise ValueError("An outline holds whole numbers only, and none below zero.")
            if (size := size + rows * columns) > LARGEST_OUTLINE:
                raise ValueError("An outline is far too large for a stone.")
            if sum(runs) != rows * columns or index in outline:
                raise ValueError("An outline has one box for each slice, and its runs fill that box.")
            pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rows, columns)
            outline[index] = Mask(top, left, pixels)
    except (KeyError, TypeError) as error:
        raise ValueError("Each part of an outline needs slice, top, left, rows, columns and runs.") from error
    return outline


@dataclass(frozen=True, eq=False)
class VoxelMask:
    """Some voxels of a stack of slices, kept as their bounding box."""

    corner: tuple[int, int, int]  # slice, row, column
    voxels: NDArray[np.bool_]

    @classmethod
    def of(cls, voxels: NDArray[np.bool_], corner: tuple[int, int, int] = (0, 0, 0)) -> VoxelMask:
        """Trim `voxels`, which has its first voxel at `corner` and is not empty, to its bounding box."""
        slices = np.flatnonzero(voxels.any(axis=(1, 2)))
        flat = Mask.of(np.asarray(voxels.any(axis=0)))
        trimmed = voxels[slices[0] : slices[-1] + 1, *flat.box]
        first, top, left = map(int, corner)
        return cls((first + int(slices[0]), top + flat.top, left + flat.left), trimmed.copy())

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + size) for at, size in zip(self.corner, self.voxels.shape, strict=True))

    @property
    def indices(self) -> NDArray[np.intp]:
        """The slice, row and column of each voxel."""
        return np.asarray(np.argwhere(self.voxels) + np.array(self.corner))

    @property
    def sections(self) -> dict[int, Mask]:
        """Its part of each slice that it touches."""
        first, top, left = self.corner
        return {first + at: Mask.of(part, top, left) for at, part in enumerate(self.voxels) if part.any()}

    @property
    def widest_slice(self) -> int:
        """Of several that are as wide, the middle one."""
        areas = np.count_nonzero(self.voxels, axis=(1, 2))
        widest = np.flatnonzero(areas == areas.max())
        return self.corner[0] + int(widest[len(widest) // 2])

    def on(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        grid = np.zeros(shape, dtype=bool)
        grid[self.box] = self.voxels
        return grid


@dataclass(frozen=True)
class Orientation:
    """What brings stored pixels to the usual display: head up, the patient's right on the left.

    First the anticlockwise quarter turns, then the left-right mirror.
    """

    quarter_turns: int = 0
    mirrored: bool = False

    @property
    def swaps_axes(self) -> bool:
        return self.quarter_turns % 2 == 1

    @property
    def inverse(self) -> Orientation:
        """What brings the display back to the stored pixels."""
        return self if self.mirrored else Orientation(-self.quarter_turns % 4)

    def apply(self, pixels: NDArray[Scalar]) -> NDArray[Scalar]:
        turned = np.rot90(pixels, self.quarter_turns)
        return turned[:, ::-1] if self.mirrored else turned

    def apply_to_mask(self, mask: Mask, shape: Shape) -> Mask:
        """`shape` is that of the grid of `mask` before the rotation."""
        top, left = mask.top, mask.left
        (rows, columns), (height, width) = shape, mask.pixels.shape
        for _ in range(self.quarter_turns):
            top, left = columns - left - width, top
            rows, columns, height, width = columns, rows, width, height
        if self.mirrored:
            left = columns - left - width
        return Mask(top, left, np.ascontiguousarray(self.apply(mask.pixels)))
