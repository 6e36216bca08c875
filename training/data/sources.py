"""The list of the public images and series, and the fingerprints by which a copy of each is recognised.

`python -m kubnode.training.data.sources DATA` writes the list again from a training folder.
"""

from __future__ import annotations

import csv
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_modality_lut

from kubnode.datasets.nifti import read_nifti
from kubnode.datasets.pictures import read_grey
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.pixels import decode

LIST = Path(__file__).with_name("sources.jsonl")

# By the start of our file names: the data set, and where to get it.
DATASETS = {
    "unifesp": "UNIFESP X-Ray Body Part, doi 10.34740/KAGGLE/DSV/3399135",
    "vqamed": "VQA-Med 2019 (ImageCLEF), Ben Abacha et al.",
    "commons": "Wikimedia Commons, by the original name",
    "roco": "ROCO, Pelka et al. 2018; or the PubMed Central article in the original name",
    "ct-axial": "CT Kidney Dataset, Islam et al. 2022; masks in KSSD2025, doi 10.1109/ACCESS.2025.3610027",
    "ct-coronal": "TEZ_ROI_AUG v3 on Roboflow, exported with YOLO labels",
    "kits": "C4KC-KiTS as DICOM, doi 10.7937/TCIA.2019.IX49E8NX",
    "hcc": "HCC-TACE-Seg as DICOM, doi 10.7937/TCIA.5FNA-0924",
    "stones-3mm": "the test files in TotalSegmentator's repository, Wasserthal et al.",
    "pelvic-ref": "Pelvic Reference Data, doi 10.7937/TCIA.2019.woskq5oo",
    "colonography": "CT Colonography (ACRIN 6664), doi 10.7937/K9/TCIA.2015.NWTESAY1",
    "tcga-lihc": "TCGA-LIHC, doi 10.7937/K9/TCIA.2016.IMMQW8UQ",
    "tcga-sarc": "TCGA-SARC, doi 10.7937/K9/TCIA.2016.CX6YLSUX",
}

_GRID = 256
_FREQUENCIES = 24  # along each axis
_WINDOW_HU = (-200, 400)


@dataclass(frozen=True)
class Band:
    """The spatial frequencies of a fingerprint, and how far a copy's may differ."""

    lowest: int
    tolerance: float  # the share of bits

    def fingerprint(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """The signs of 576 cosine coefficients, packed. A negative has the opposite signs."""
        grid = cv2.resize(pixels.astype(np.float32), (_GRID, _GRID), interpolation=cv2.INTER_AREA)
        centres = (np.arange(_GRID) + 0.5) / _GRID
        basis = np.cos(np.pi * np.outer(self.lowest + np.arange(_FREQUENCIES), centres))
        basis *= np.sin(np.pi * centres)  # quietens collimator edges and the CT table
        return np.packbits(basis @ (grid - grid.mean()) @ basis.T > 0)


RADIOGRAPH = Band(lowest=20, tolerance=0.25)  # loose, since a DICOM original has another grey scale
AXIAL = Band(lowest=130, tolerance=0.06)  # fine enough to follow the noise, in which thin neighbours differ
CORONAL = Band(lowest=80, tolerance=0.1)  # these pictures are smaller, and their slices further apart


@dataclass(frozen=True)
class SourceImage:
    """One picture, or one CT series."""

    dataset: str
    file: str  # under the training folder; a folder for a DICOM series
    patient: str
    size: Sequence[int]  # rows and columns, after the number of slices for a series
    fingerprints: Sequence[str]  # one for each slice; a NIfTI file's run from the head
    spacing_mm: float | None = None
    original: str | None = None
    labels: str | None = None  # the file of the data set's own mask, boxes or organs
    labels_digest: str | None = None
    affine: Sequence[Sequence[float]] | None = None  # of a NIfTI file, from (slice, row, column)
    index: Mapping[str, str] = field(default_factory=dict)  # further columns of its index.csv

    @property
    def is_series(self) -> bool:
        return len(self.size) == 3

    @property
    def band(self) -> Band:
        return _band(self.file)


def read_sources() -> list[SourceImage]:
    return [SourceImage(**json.loads(line)) for line in LIST.read_text(encoding="utf-8").splitlines()]


def slice_hu(dataset: Dataset) -> NDArray[Any]:
    return np.asarray(apply_modality_lut(decode(dataset), dataset))


def soft_tissue(hu: NDArray[Any]) -> NDArray[Any]:
    """What is fingerprinted, so that the value of air and padding makes no difference."""
    return np.asarray(np.clip(hu.astype(np.float32), *_WINDOW_HU))


def binary_mask(pixels: NDArray[Any], size: Sequence[int]) -> NDArray[np.bool_]:
    resized = cv2.resize(pixels.astype(np.float32), (size[1], size[0]), interpolation=cv2.INTER_AREA)
    return np.asarray(resized > pixels.max() / 2)


def array_digest(labels: NDArray[Any]) -> str:
    """Labels must match exactly: those of neighbouring slices can differ in one pixel."""
    return hashlib.sha256(str(labels.shape).encode() + labels.astype(np.uint8).tobytes()).hexdigest()[:24]


def boxes_digest(path: Path) -> str:
    """Raises ValueError unless the file holds only numbers."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    boxes = sorted([round(float(number), 5) for number in line.split()] for line in lines if line.strip())
    return hashlib.sha256(str(boxes).encode()).hexdigest()[:24]


def write_sources(data: Path) -> None:
    sources = [*_list_pictures(data), *_list_series(data)]
    entries = (
        {key: value for key, value in asdict(one).items() if value or key == "patient"} for one in sources
    )
    LIST.write_text(
        "".join(f"{json.dumps(one, separators=(',', ':'))}\n" for one in entries), encoding="utf-8"
    )


def _list_pictures(data: Path) -> Iterator[SourceImage]:
    for folder in ("radiographs", "journal", "ct-axial", "ct-coronal"):
        with (data / folder / "index.csv").open(encoding="utf-8-sig", newline="") as index:
            rows = list(csv.DictReader(index))
        for row in rows:
            file = f"{folder}/{row['file']}"
            pixels, band = read_grey(data / file), _band(file)
            labels = digest = None
            if row.get("mask"):
                labels = f"{folder}/{row['mask']}"
                digest = array_digest(binary_mask(read_grey(data / labels), pixels.shape))
            elif row.get("boxes"):
                labels = f"{folder}/{row['boxes']}"
                digest = boxes_digest(data / labels)
            kept = ("shows", "stone", "licence", "label", "may_be_flipped")
            yield SourceImage(
                _dataset(file),
                file,
                row["patient"],
                pixels.shape,
                [band.fingerprint(pixels).tobytes().hex()],
                spacing_mm=float(row["mm_per_px"]) if row.get("mm_per_px") else None,
                original=_original_name(row),
                labels=labels,
                labels_digest=digest,
                index={column: row[column] for column in kept if row.get(column)},
            )


def _list_series(data: Path) -> Iterator[SourceImage]:
    for path in sorted([*data.glob("ct-series/*"), *data.glob("ct-pelvis/*.nii.gz")]):
        name, original, affine, labels, digest = path.name.removesuffix(".nii.gz"), None, None, None, None
        if files := sorted(path.glob("*.dcm")):
            datasets = [read_file(file) for file in files]
            slices = [slice_hu(dataset) for dataset in datasets]
            spacing_mm, original = float(datasets[0].PixelSpacing[0]), str(datasets[0].SeriesInstanceUID)
        else:
            if path.is_dir():
                labels = (path / "organs.nii.gz").relative_to(data).as_posix()
                digest, path = array_digest(read_nifti(data / labels).stored), path / "ct.nii.gz"
            nifti = read_nifti(path)
            slices = [nifti.values(index) for index in range(len(nifti.stored))]
            spacing_mm = float(np.linalg.norm(nifti.steps_mm[1]))
            affine = (np.vstack([nifti.steps_mm, nifti.corner_mm]) * (-1, -1, 1)).T.tolist()
        file = path.relative_to(data).as_posix()
        yield SourceImage(
            _dataset(file),
            file,
            "kits" if name.startswith("kits") else name,  # two phases of one patient
            (len(slices), *slices[0].shape),
            [AXIAL.fingerprint(soft_tissue(hu)).tobytes().hex() for hu in slices],
            round(spacing_mm, 4),
            original,
            labels,
            digest,
            affine,
        )


def _band(file: str) -> Band:
    return CORONAL if file.startswith("ct-coronal") else AXIAL if file.startswith("ct-") else RADIOGRAPH


def _dataset(file: str) -> str:
    return next(name for name in DATASETS if f"/{name}" in f"/{file}")


def _original_name(row: Mapping[str, str]) -> str | None:
    if "/commons-" in row["file"] and row.get("note"):
        return row["note"].removeprefix("commons ").partition(";")[0]
    return row["patient"] if "/vqamed-" in row["file"] else row.get("figure")


if __name__ == "__main__":
    write_sources(Path(sys.argv[1]))
