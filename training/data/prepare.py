"""Lay out the training folder from a user's downloads, whatever their names, sizes and formats."""

from __future__ import annotations

import csv
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.errors import Problem, Problems, reading
from kubnode.datasets.layout import walk
from kubnode.datasets.nifti import is_nifti, read_nifti
from kubnode.datasets.pictures import is_picture, read_grey
from kubnode.datasets.read import progress
from kubnode.dicom.read.files import is_dicom, read_file
from kubnode.dicom.read.film import read_radiograph

from ..common.errors import TrainingError
from .sources import (
    AXIAL,
    CORONAL,
    DATASETS,
    RADIOGRAPH,
    Band,
    SourceImage,
    array_digest,
    binary_mask,
    boxes_digest,
    slice_hu,
    soft_tissue,
)

MISSING = "missing.csv"
_LABELS_COLUMN = {"ct-axial": "mask", "ct-coronal": "boxes"}
_LARGEST_BOXES_BYTES = 2**16


@dataclass(frozen=True)
class MatchedFile:
    """A downloaded image that matches a listed one."""

    path: Path
    slice: int | None  # in a NIfTI file
    negative: bool
    difference: float  # the share of the fingerprint's bits


@dataclass(frozen=True)
class Prepared:
    sources: Sequence[SourceImage]
    missing: dict[str, str]  # by our file name, what it lacks
    unreadable: Sequence[Problem]


def prepare(downloads: Path, out: Path, sources: Sequence[SourceImage]) -> Prepared:
    """What an earlier run put in `out` stays, so data sets can be added one at a time."""
    if not downloads.is_dir():
        raise TrainingError(
            f"{downloads} is not a folder; give --sources the folder of your unpacked downloads"
        )
    if out.exists() and any(out.iterdir()) and not (out / MISSING).is_file():
        raise TrainingError(
            f"{out} holds other files; give --out a new folder, or one that this command made"
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / MISSING).touch()  # so that an interrupted run can be repeated
    problems, matcher = Problems(), Matcher(sources)
    files = walk(downloads, lambda error: problems.add(error.filename, f"cannot be read: {error.strerror}"))
    wanted = [path for path in files if not path.resolve().is_relative_to(out.resolve())]
    for path in progress(wanted, "Matching files"):
        with problems.gathering(), reading(path):
            matcher.add(path)
    lacking = {source.file: _lay_out(source, matcher, out) for source in progress(sources, "Writing")}
    missing = {file: what for file, what in lacking.items() if what}
    _write_indexes([source for source in sources if source.file not in missing], out)
    rows = [
        {"dataset": one.dataset, "file": one.file, "original": one.original, "lacks": missing[one.file]}
        for one in sources
        if one.file in missing
    ]
    _write_csv(out / MISSING, ("dataset", "file", "original", "lacks"), rows)
    return Prepared(sources, missing, problems)


def describe(prepared: Prepared, out: Path) -> Iterator[str]:
    for dataset, where in DATASETS.items():
        if files := [source.file for source in prepared.sources if source.dataset == dataset]:
            missing = sum(file in prepared.missing for file in files)
            advice = f"; {missing} missing. Source: {where}" if missing else ""
            yield f"{dataset}: {len(files) - missing} of {len(files)}{advice}"
    if prepared.unreadable:
        yield f"Unreadable files: {len(prepared.unreadable)}. The first is {prepared.unreadable[0]}"
    yield f"{out / MISSING} lists what is missing." if prepared.missing else f"{out} is complete."


class Matcher:
    """Keeps the closest copy of each listed image and slice, and the files of their labels."""

    def __init__(self, sources: Sequence[SourceImage]) -> None:
        self.copies: dict[tuple[str, int], MatchedFile] = {}  # by our file name and slice
        self.labels: dict[str, Path] = {}  # by digest
        self._digests = {source.labels_digest for source in sources}
        self._mask_sizes = {tuple(one.size) for one in sources if one.labels and one.labels.endswith(".png")}
        self._keys: dict[tuple[Band, bool], list[tuple[str, int]]] = defaultdict(list)
        bits = defaultdict(list)
        for source in sources:
            for number, fingerprint in enumerate(source.fingerprints):
                self._keys[source.band, source.is_series].append((source.file, number))
                bits[source.band, source.is_series].append(
                    np.frombuffer(bytes.fromhex(fingerprint), np.uint8)
                )
        self._bits = {group: np.stack(each) for group, each in bits.items()}

    def add(self, path: Path) -> None:
        if is_nifti(path):
            nifti = read_nifti(path)
            self._add_labels(array_digest(np.nan_to_num(nifti.stored)), path)
            for index in range(len(nifti.stored)):
                self._match(soft_tissue(nifti.values(index)), AXIAL, path, index, in_series=True)
        elif path.suffix.lower() == ".txt":
            if path.stat().st_size <= _LARGEST_BOXES_BYTES:
                with suppress(ValueError):  # any other text
                    self._add_labels(boxes_digest(path), path)
        elif is_picture(path):
            pixels = read_grey(path)
            for size in self._mask_sizes:
                self._add_labels(array_digest(binary_mask(pixels, size)), path)
            for band in (RADIOGRAPH, AXIAL, CORONAL):
                self._match(pixels, band, path)
        elif is_dicom(path) and "PixelData" in (dataset := read_file(path)):
            if dataset.get("Modality") == "CT":
                self._match(soft_tissue(slice_hu(dataset)), AXIAL, path, in_series=True)
            else:
                self._match(read_radiograph(dataset).film.pixels, RADIOGRAPH, path)

    def _add_labels(self, digest: str, path: Path) -> None:
        if digest in self._digests:
            self.labels[digest] = path

    def _match(
        self,
        pixels: NDArray[Any],
        band: Band,
        path: Path,
        index: int | None = None,
        *,
        in_series: bool = False,
    ) -> None:
        known = self._bits.get((band, in_series))
        if known is None:
            return
        differing = np.unpackbits(known ^ band.fingerprint(pixels), axis=1).mean(axis=1)
        differences = differing if in_series else np.minimum(differing, 1 - differing)
        # Only the nearest: the axial set has some slices twice, in different windows.
        for row in np.flatnonzero(differences <= min(band.tolerance, differences.min())):
            key = self._keys[band, in_series][row]
            if key not in self.copies or differences[row] < self.copies[key].difference:
                self.copies[key] = MatchedFile(
                    path, index, bool(differing[row] > 0.5), float(differences[row])
                )


def _lay_out(source: SourceImage, matcher: Matcher, out: Path) -> str:
    """Write what was found of it, and say what it still lacks."""
    target, lacks = out / source.file, []
    copies = [copy for n in range(len(source.fingerprints)) if (copy := matcher.copies.get((source.file, n)))]
    if not target.exists():
        if len(copies) < len(source.fingerprints):
            absent = len(source.fingerprints) - len(copies)
            lacks.append(f"{absent} of {source.size[0]} slices" if source.is_series else "image")
        elif source.is_series and not source.affine and not _are_dicom_of_size(copies, source.size[1:]):
            lacks.append("the original DICOM files")
        else:
            write = _write_nifti if source.affine else _copy_series if source.is_series else _write_picture
            with _replacing(target) as partial:
                write(source, copies, partial)
    if source.labels and not (out / source.labels).exists():
        if found := matcher.labels.get(source.labels_digest or ""):
            with _replacing(out / source.labels) as partial:
                _write_labels(source, found, partial)
        else:
            lacks.append(source.labels)
    return " and ".join(lacks)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """A later run trusts whatever has its final name."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{target.name}")
    yield partial
    partial.replace(target)


def _write_picture(source: SourceImage, copies: Sequence[MatchedFile], target: Path) -> None:
    """8-bit, bone bright, and at the size to which the labels' coordinates refer."""
    [copy] = copies
    pixels: NDArray[Any] = (
        read_grey(copy.path) if is_picture(copy.path) else read_radiograph(read_file(copy.path)).film.pixels
    )
    as_listed = pixels.shape == tuple(source.size) and pixels.dtype == np.uint8 and not copy.negative
    if as_listed and copy.path.suffix.lower() == target.suffix:
        shutil.copyfile(copy.path, target)  # encoding a JPEG again would change its pixels
        return
    grey = _resized(pixels, source.size)
    if pixels.dtype != np.uint8:
        grey = (grey - grey.min()) * (255 / np.ptp(grey))
    grey = np.round(255 - grey if copy.negative else grey).astype(np.uint8)
    quality = [cv2.IMWRITE_JPEG_QUALITY, 100] if target.suffix == ".jpg" else []
    target.write_bytes(cv2.imencode(target.suffix, grey, quality)[1].tobytes())


def _are_dicom_of_size(copies: Sequence[MatchedFile], size: Sequence[int]) -> bool:
    if any(copy.slice is not None for copy in copies):
        return False
    headers = (read_file(copy.path, header_only=True) for copy in copies)
    return all((header.Rows, header.Columns) == tuple(size) for header in headers)


def _copy_series(source: SourceImage, copies: Sequence[MatchedFile], target: Path) -> None:
    target.mkdir(exist_ok=True)
    for number, copy in enumerate(copies, start=1):
        shutil.copyfile(copy.path, target / f"{number:03}.dcm")


def _write_nifti(source: SourceImage, copies: Sequence[MatchedFile], target: Path) -> None:
    volumes = {path: read_nifti(path) for path in {copy.path for copy in copies if copy.slice is not None}}
    hu = np.empty(source.size, np.int16)
    for index, copy in enumerate(copies):
        found = (
            slice_hu(read_file(copy.path)) if copy.slice is None else volumes[copy.path].values(copy.slice)
        )
        hu[index] = _resized(found, source.size[1:]).round()
    _save_nifti(hu, source, target)


def _write_labels(source: SourceImage, found: Path, target: Path) -> None:
    if source.is_series:
        _save_nifti(read_nifti(found).stored.astype(np.uint8), source, target)
    elif target.suffix == ".png":
        mask = binary_mask(read_grey(found), source.size).astype(np.uint8) * 255
        target.write_bytes(cv2.imencode(".png", mask)[1].tobytes())
    else:
        target.write_text(found.read_text(encoding="utf-8-sig").strip(), encoding="utf-8")


def _save_nifti(voxels: NDArray[Any], source: SourceImage, target: Path) -> None:
    affine = np.vstack([np.array(source.affine), (0, 0, 0, 1)])
    nibabel.save(nibabel.Nifti1Image(voxels, affine), target)  # type: ignore[no-untyped-call]


def _resized(pixels: NDArray[Any], size: Sequence[int]) -> NDArray[Any]:
    return np.asarray(cv2.resize(pixels.astype(np.float32), (size[1], size[0]), interpolation=cv2.INTER_AREA))


def _write_indexes(present: Sequence[SourceImage], out: Path) -> None:
    tables = defaultdict(list)
    for source in present:
        if not source.is_series:
            folder, _, file = source.file.partition("/")
            row = {"file": file, "patient": source.patient, "mm_per_px": source.spacing_mm, **source.index}
            if folder in _LABELS_COLUMN:
                row[_LABELS_COLUMN[folder]] = (source.labels or "").partition("/")[2]
            tables[folder].append(row)
    for folder, rows in tables.items():
        _write_csv(out / folder / "index.csv", list(dict.fromkeys(key for row in rows for key in row)), rows)


def _write_csv(path: Path, columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
