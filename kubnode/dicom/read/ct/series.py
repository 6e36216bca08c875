"""From the files of a CT stack to a volume in HU, and the way back to their pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.ct import image_type
from kubnode.dicom.read.ct.choose import Choice, choose, size_skip_reason
from kubnode.dicom.read.ct.slices import CtInstance, Frame, Grid, InstanceKey, describe, frame_headers
from kubnode.dicom.read.ct.stacks import Stack, StackRecord
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import PixelLocation, read_file
from kubnode.dicom.read.greys import padding_range
from kubnode.dicom.read.header import HeaderReader
from kubnode.dicom.read.identity import owner
from kubnode.dicom.read.pixels import Stored, decode_shared
from kubnode.findings import Volume
from kubnode.geometry import Mask, Orientation, VoxelMask
from kubnode.interruption import checkpoint
from kubnode.parallel import map_in_threads, map_shared

Hu = NDArray[np.int16]

AIR_HU = -1024

_DENSEST_TISSUE_HU = 3000

_LIGHTEST_TISSUE_HU = -500

Source = Path | Dataset


@dataclass(frozen=True, eq=False)
class CtSeries:
    volume: Volume
    stack: Stack
    turn: Orientation  # from a source slice's pixels to the volume's
    lossy: bool

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The source of each of the volume's slices."""
        return self.stack.frames

    def source_masks(self, mask: VoxelMask) -> dict[int, Mask]:
        """For each slice that `mask` touches, its part on the source's own pixels."""
        _, rows, columns = self.volume.hu.shape
        back = self.turn.inverse
        return {at: back.apply_to_mask(part, (rows, columns)) for at, part in mask.sections.items()}


@dataclass(frozen=True, eq=False)
class InstanceFile:
    """An instance whose header has been read."""

    source: Source
    instance: CtInstance
    owner: tuple[str, ...]
    pixel_location: PixelLocation | None
    decoded: tuple[Hu, bool] | None = None  # its only slice, and whether that was compressed with loss

    @classmethod
    def of(cls, source: Source, reader: HeaderReader) -> InstanceFile:
        """Raises `Unreadable`. One reader is quicker for a series than one for each file."""
        header, pixel_location = (source, None) if isinstance(source, Dataset) else reader.read_lazily(source)
        return cls(source, describe(header), owner(header), pixel_location)

    def with_pixels(self) -> Dataset:
        return self.pixel_location.open() if self.pixel_location else _open(self.source)

    @property
    def needs_a_codec(self) -> bool:
        """Also where that is not known."""
        return self.decoded is None and (
            self.pixel_location is None or self.pixel_location.syntax.is_compressed
        )

    def decompressed(self, most_bytes: int) -> InstanceFile:
        """With its slice decoded, if it has one, and that is compressed and fits. Raises `Unreadable`."""
        frames = self.instance.frames
        if len(frames) != 1 or self.pixel_location is None or not self.needs_a_codec:
            return self
        rows, columns = frames[0].grid.shape
        return replace(self, decoded=_only_slice(self)) if 2 * rows * columns <= most_bytes else self

    @property
    def decoded_bytes(self) -> int:
        return self.decoded[0].nbytes if self.decoded else 0


class SeriesFiles:
    """The instances of one job, known by their headers alone. Unless stacks were `chosen`, it chooses."""

    def __init__(self, sources: Sequence[Source | InstanceFile], chosen: Sequence[StackRecord] = ()) -> None:
        self._chosen = chosen
        self._files: dict[InstanceKey, InstanceFile] = {}
        self.instances: dict[InstanceKey, CtInstance] = {}
        self.damage: list[Unreadable] = []  # of the files that gave no header
        self.owners: set[tuple[str, ...]] = set()
        reader = HeaderReader()
        for source in sources:
            checkpoint()
            try:
                file = source if isinstance(source, InstanceFile) else InstanceFile.of(source, reader)
            except Unreadable as error:
                self.damage.append(error)
                continue
            self._files[file.instance.key], self.instances[file.instance.key] = file, file.instance
            self.owners.add(file.owner)

    @cached_property
    def choices(self) -> list[Choice]:
        if not self._chosen or self.damage:
            return choose(self.instances.values())
        stacks = tuple(Stack.from_record(record, self.instances) for record in self._chosen)
        return [Choice(tuple(self.instances), stacks[0].series.series_uid, stacks=stacks)]

    @cached_property
    def stacks(self) -> list[Stack]:
        """In the order in which to try them."""
        return [stack for choice in self.choices for stack in choice.stacks]

    def header(self, key: InstanceKey) -> Dataset:
        return _open(self._files[key].source, header_only=True)

    def check(self) -> None:
        if len(self.owners) > 1:
            raise Unreadable("The slices belong to more than one patient or study.")
        if self.damage:
            raise Unreadable(f"One of the series' files cannot be read. {self.damage[0]}")

    def read(self, stack: Stack) -> CtSeries:
        """Raises `Unreadable` or `OutOfScope`."""
        if skip_reason := size_skip_reason(stack):
            raise Unreadable(skip_reason)
        if stack.gaps:
            places = "one place" if stack.gaps == 1 else f"{stack.gaps} places"
            raise OutOfScope(f"The series has gaps: slices are missing in {places}.")
        grid = stack.frames[0].grid
        turn = _upright(grid)
        hu = np.empty((len(stack.frames), *(grid.shape[::-1] if turn.swaps_axes else grid.shape)), np.int16)
        files = {uid: self._files[series_uid, uid] for series_uid, uid in stack.keys}
        lossy = _decode(files, stack.frames, [turn.inverse.apply(target) for target in hu])
        if hu.min() > _LIGHTEST_TISSUE_HU:
            raise OutOfScope(f"{image_type.NOT_HU} Nothing in the images is as light as air.")
        return CtSeries(_place(hu, stack, turn), stack, turn, lossy)


def read_series(sources: Sequence[Source]) -> CtSeries:
    """The best stack among `sources`, which may be in any order. Raises `Unreadable` or `OutOfScope`."""
    files = SeriesFiles(sources)
    files.check()
    choice = next(iter(files.choices), Choice((), "", "There are no slices."))
    if choice.reason:
        raise OutOfScope(choice.reason)
    return files.read(choice.stacks[0])


def _open(source: Source, *, header_only: bool = False) -> Dataset:
    return source if isinstance(source, Dataset) else read_file(source, header_only=header_only)


def _decode(files: dict[str, InstanceFile], frames: Sequence[Frame], targets: Sequence[Hu]) -> bool:
    """Each frame into its target. True if any was compressed with loss."""
    if any(frame.number > 1 for frame in frames):
        places: dict[str, dict[int, Hu]] = defaultdict(dict)
        for frame, target in zip(frames, targets, strict=True):
            places[frame.uid][frame.number] = target
        each = [_fill(files[uid].with_pixels(), wanted) for uid, wanted in places.items()]
        return any(each)
    lossy, pairs = False, [(files[frame.uid], target) for frame, target in zip(frames, targets, strict=True)]
    with closing(map_in_threads(_copy, [pair for pair in pairs if not pair[0].needs_a_codec])) as copied:
        for with_loss in copied:
            checkpoint()
            lossy = lossy or with_loss
    slow = [pair for pair in pairs if pair[0].needs_a_codec]
    with closing(map_shared(_only_slice, [file for file, _ in slow])) as decoded:
        for (_, target), (hu, with_loss) in zip(slow, decoded, strict=True):
            checkpoint()
            target[:], lossy = hu, lossy or with_loss
    return lossy


def _copy(pair: tuple[InstanceFile, Hu]) -> bool:
    file, target = pair
    if file.decoded is None:
        return _fill(file.with_pixels(), {1: target})
    target[:], lossy = file.decoded
    return lossy


def _only_slice(file: InstanceFile) -> tuple[Hu, bool]:
    hu = np.empty(file.instance.frames[0].grid.shape, np.int16)
    return hu, _fill(file.with_pixels(), {1: hu})


def _fill(dataset: Dataset, targets: dict[int, Hu]) -> bool:
    """Decode the numbered frames of one instance into their places. True if it was compressed with loss."""
    filled = 0
    decoded = zip(decode_shared(dataset, max(targets)), frame_headers(dataset), strict=False)
    for number, (stored, header) in enumerate(decoded, 1):
        if number in targets and stored.shape == targets[number].shape:
            targets[number][:] = _to_hu(stored, header)
            filled += 1
    if filled < len(targets):
        raise Unreadable("The pixel data do not hold the slices that the header describes.")
    return tags.text(dataset, "LossyImageCompression") == "01"


def _to_hu(stored: Stored, header: Dataset) -> Hu:
    slope, intercept = tags.number(header, "RescaleSlope") or 1, tags.number(header, "RescaleIntercept") or 0
    hu = np.asarray(cv2.addWeighted(stored, slope, stored, 0, intercept, dtype=cv2.CV_16S), dtype=np.int16)
    padding = padding_range(header, signed=stored.dtype.kind == "i")
    # Padding below air needs no care, and a header that names a tissue's value as padding is wrong.
    if padding and min(end * slope + intercept for end in padding) > _DENSEST_TISSUE_HU:
        hu[(stored >= padding[0]) & (stored <= padding[1])] = AIR_HU
    return np.maximum(hu, AIR_HU, out=hu)


def _upright(grid: Grid) -> Orientation:
    """The turn after which rows run most nearly to the back, and columns to the left."""

    def fit(turn: Orientation) -> float:
        _, row_step, column_step = _axes(grid, turn)
        return float(row_step[1] / np.linalg.norm(row_step) + column_step[0] / np.linalg.norm(column_step))

    return max((Orientation(turns, mirrored) for turns in range(4) for mirrored in (False, True)), key=fit)


def _axes(grid: Grid, turn: Orientation) -> NDArray[np.float64]:
    """Of the turned slice: the way from the source's first pixel to its own, a row's step, and a column's."""
    steps = np.array([grid.orientation[3:], grid.orientation[:3]]) * np.array(grid.spacing_mm)[:, None]
    corners = turn.apply(np.indices((2, 2)).transpose(1, 2, 0))  # which corner of the source each one was
    first = corners[0, 0]
    in_pixels = [first * np.subtract(grid.shape, 1), corners[1, 0] - first, corners[0, 1] - first]
    return np.asarray(np.array(in_pixels) @ steps)


def _place(hu: Hu, stack: Stack, turn: Orientation) -> Volume:
    offset, row_step, column_step = _axes(stack.frames[0].grid, turn)
    corners = np.array([frame.position_mm for frame in stack.frames]) + offset
    return Volume(hu, corners, row_step, column_step, stack.thickness_mm, stack.contrast_claimed)
