"""Masks on a pixel or voxel grid, and the eight image orientations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)
Shape = tuple[int, int]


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
