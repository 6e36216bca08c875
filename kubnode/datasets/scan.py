"""A walk through a folder, which sorts its files into films and outlines and pairs them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pydicom

from kubnode.datasets import layout
from kubnode.datasets.case import Outlines
from kubnode.datasets.coco import read_coco
from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.layout import walk
from kubnode.datasets.masks import MaskPicture
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.seg import SEGMENTATION_CLASSES, read_seg
from kubnode.dicom import tags
from kubnode.dicom.read.files import is_dicom
from kubnode.dicom.syntaxes import RADIOGRAPH_CLASSES
from kubnode.dicom.write.origin import is_own_result

_UNREAD_FORMATS = (".gif", ".webp", ".heic", ".jp2", ".nrrd", ".mha", ".npy")


@dataclass(frozen=True)
class SourceFile:
    """A film's file, and what its header says if it is DICOM."""

    name: str
    path: Path
    uid: str = ""
    patient_id: str = ""


class FolderScan:
    def __init__(self, root: Path, stone_classes: StoneClasses) -> None:
        self.root = root
        self.films: dict[Path, SourceFile] = {}
        self.problems = Problems()
        self.strays = Problems()  # of no concern if only some of the folder is asked for
        self._classes = stone_classes
        self._outlines: dict[Path, list[Outlines]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._masks: list[Path] = []
        self._segs: list[Path] = []
        self._json: list[Path] = []
        for path in walk(root, self._note_unreadable):
            with self.strays.gathering():
                self._sort(path)

    def name(self, path: Path) -> str:
        """Within the folder if it is, and printable whatever bytes the file's name has."""
        inside = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        return os.fsencode(inside.as_posix()).decode(errors="backslashreplace")

    def find(self, written: str, where: str, *, film: bool) -> Path:
        """The file that an index or a COCO file means: either slash, any case, or just the path's end."""
        exact = self.root / written.replace("\\", "/")
        if os.path.isfile(exact):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return exact
        found = self._by_ending.get(PurePosixPath(layout.folded(written)).as_posix(), [])
        found = [path for path in found if (path in self.films) == film] or found
        if len(found) == 1:
            return found[0]
        names = " or ".join(map(self.name, found[:3]))
        raise DatasetError.at(where, f"{written} could be {names}" if found else f"{written} is not there")

    def source(self, path: Path) -> SourceFile:
        """A film that an index names, wherever it lies and whatever it is called."""
        if path in self.films:
            return self.films[path]
        if is_picture(path):
            return SourceFile(self.name(path), path)
        return self._dicom_source(path, read_header(path))

    def outlines_of(self, film: Path) -> list[Outlines]:
        return self._outlines.get(film, [])

    def needless(self, labelled: Collection[Path]) -> set[Path]:
        """Those of `films` that need no label. Every film does."""
        return set()

    def pair(self, films: dict[Path, SourceFile], spoken_for: set[Path]) -> None:
        """Give each mask, SEG and COCO entry to its film, but for the files that an index has placed."""
        by_name, by_uid = (
            layout.FilmsByName({film.name: path for path, film in films.items()}),
            defaultdict(list),
        )
        for path, film in films.items():
            by_uid[film.uid].append(path)
        for path in self._masks:
            if path not in spoken_for and path not in films:
                self._attach(MaskPicture(path), by_name.fitting(self.name(path)), "has no film of its name")
        for path in self._segs:
            with self.problems.gathering():
                for seg in () if path in spoken_for else read_seg(path, self._classes):
                    if by_uid[seg.source_uid] or not seg.unedited:
                        self._attach(seg, by_uid[seg.source_uid], f"its film, {seg.source_uid}, is not there")
        for path in self._json:
            with self.problems.gathering():
                self._pair_coco(path)

    def outlines_in(self, path: Path, film: SourceFile) -> Outlines:
        """The outlines in the file that an index gives as this film's mask."""
        if is_picture(path):
            return MaskPicture(path)
        if tags.text(read_header(path), "SOPClassUID") not in SEGMENTATION_CLASSES:
            raise DatasetError.at(path, "is neither a mask picture nor a DICOM SEG")
        segs = read_seg(path, self._classes)
        if len(segs) > 1 and not film.uid:
            raise DatasetError.at(path, f"lies on several films, and {film.name} has no UID to choose by")
        if seg := next((seg for seg in segs if film.uid in (seg.source_uid, "")), None):
            return seg
        raise DatasetError.at(path, f"lies on another film than {film.name}")

    def _pair_coco(self, path: Path) -> None:
        for entry in read_coco(path, self._classes):
            beside = path.parent / entry.file_name
            with self.strays.gathering():
                film = beside if beside in self.films else self.find(entry.file_name, str(path), film=True)
                self._outlines[film].append(entry)

    def _attach(self, outlines: Outlines, films: list[Path], if_none: str) -> None:
        self._check_fit(outlines.path, films, if_none)
        for film in films:
            self._outlines[film].append(outlines)

    def _check_fit(self, outlines: Path, films: list[Path], if_none: str) -> None:
        if not films:
            self.strays.add(outlines, if_none)
        elif len(films) > 1:
            self.problems.add(outlines, f"fits {' and '.join(map(self.name, films))}; keep one of them")

    def _note_unreadable(self, error: OSError) -> None:
        self.strays.add(error.filename, f"cannot be read: {error.strerror}")

    def _sort(self, path: Path) -> None:
        name = self.name(path)
        parts = layout.folded(name).split("/")
        for start in range(len(parts)):
            for last in {parts[-1], layout.stem(parts[-1])}:
                self._by_ending["/".join([*parts[start:-1], last])].append(path)
        if is_picture(path):
            if layout.is_mask(name):
                self._masks.append(path)
            else:
                self.films[path] = SourceFile(name, path)
        elif is_nifti(path):
            self._sort_nifti(path)
        elif path.suffix.lower() == ".json":
            self._json.append(path)
        elif name.lower().endswith(_UNREAD_FORMATS):
            raise DatasetError.at(
                path, "is in a format that is not read; save it as DICOM, PNG, JPEG or TIFF"
            )
        elif path.suffix.lower() in layout.DICOM_SUFFIXES or _looks_like_dicom(path):
            self._sort_dicom(path)

    def _sort_nifti(self, path: Path) -> None:
        raise DatasetError.at(path, "is NIfTI, which is read only as CT: for a CT model or recipe")

    def _sort_dicom(self, path: Path) -> None:
        """An exported study's reports, presentation states and overlays of ours are passed over."""
        header = read_header(path)
        sop_class = tags.text(header, "SOPClassUID")
        if sop_class in SEGMENTATION_CLASSES:
            self._segs.append(path)
        elif (sop_class in RADIOGRAPH_CLASSES or "Rows" in header) and not is_own_result(header):
            self.films[path] = self._dicom_source(path, header)

    def _dicom_source(self, path: Path, header: pydicom.Dataset) -> SourceFile:
        return SourceFile(
            self.name(path), path, tags.text(header, "SOPInstanceUID"), tags.text(header, "PatientID")
        )


def _looks_like_dicom(path: Path) -> bool:
    with reading(path):
        return path.is_file() and is_dicom(path)


def read_header(path: Path) -> pydicom.Dataset:
    if not _looks_like_dicom(path):
        raise DatasetError.at(path, "is not DICOM, PNG, JPEG or TIFF")
    with reading(path):
        header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    if not tags.text(header, "SOPClassUID"):
        raise DatasetError.at(path, "is truncated or damaged: it has no SOP Class UID")
    return header
