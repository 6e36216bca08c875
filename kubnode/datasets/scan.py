"""A walk through a folder, which sorts its files into images and outlines and pairs them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pydicom

from kubnode.datasets import layout
from kubnode.datasets.case import Outlines
from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.exports import files as exports
from kubnode.datasets.exports.annotation import Annotation
from kubnode.datasets.layout import walk
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.outlines import SEGMENTATION_CLASSES, MaskPicture, read_seg
from kubnode.datasets.pictures import is_picture
from kubnode.dicom import tags
from kubnode.dicom.read.files import is_dicom
from kubnode.dicom.syntaxes import RADIOGRAPH_CLASSES
from kubnode.dicom.write.origin import is_own_result

_UNSUPPORTED_FORMATS = (".gif", ".webp", ".heic", ".jp2", ".nrrd", ".mha", ".npy")


@dataclass(frozen=True)
class SourceFile:
    """A case's file, and what its header says if it is DICOM."""

    name: str
    path: Path
    uid: str = ""
    patient_id: str = ""


class FolderScan:
    def __init__(self, root: Path, stone_classes: StoneClasses) -> None:
        self.root = root
        self.sources: dict[Path, SourceFile] = {}
        self.problems = Problems()
        self.unmatched = Problems()  # ignored if a CSV index asks for only part of the folder
        self._classes = stone_classes
        self._outlines: dict[Path, list[Outlines]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._masks: list[Path] = []
        self._segs: list[Path] = []
        self._exports: list[Path] = []
        self._stone_folders_label = True
        for path in walk(root, self._note_unreadable):
            with self.unmatched.gathering():
                self._classify(path)

    def name(self, path: Path) -> str:
        """Within the folder if it is, and printable whatever bytes the file's name has."""
        inside = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        return os.fsencode(inside.as_posix()).decode(errors="backslashreplace")

    def find(self, written: str, where: str, *, image: bool) -> Path:
        """The file that an index or an export means: either slash, any case, or just the path's end."""
        exact = self.root / written.replace("\\", "/")
        if os.path.isfile(exact):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return exact
        found = self._by_ending.get(PurePosixPath(layout.folded(written)).as_posix()) or self._at_address(
            written
        )
        found = [path for path in found if (path in self.sources) == image] or found
        if len(found) == 1:
            return found[0]
        names = " or ".join(map(self.name, found[:3]))
        raise DatasetError.at(where, f"{written} could be {names}" if found else f"{written} is not there")

    def _at_address(self, written: str) -> list[Path]:
        """A labelling tool names an image by its URL, or by its path on another machine."""
        for tail in map(layout.folded, exports.as_paths(written)):
            ending_so = self._by_ending.get(tail, [])
            if found := [path for path in ending_so if "/" in tail or path.parent == self.root]:
                return found
        named = (self._by_ending.get(layout.folded(name)) for name in exports.as_names(written))
        return next(filter(None, named), [])

    def source(self, path: Path) -> SourceFile:
        """An image that an index names, wherever it lies and whatever it is called."""
        if path in self.sources:
            return self.sources[path]
        if is_picture(path):
            return SourceFile(self.name(path), path)
        return self._dicom_source(path, read_header(path))

    def outlines_of(self, source: Path) -> list[Outlines]:
        return self._outlines.get(source, [])

    def in_stone_folder(self, name: str) -> bool:
        """Not where such folders hold outlines: there, a film with none has lost them, or has no stone."""
        return self._stone_folders_label and layout.in_stone_folder(name)

    def ignored(self, labelled: Collection[Path]) -> set[Path]:
        """Those of `sources` that need no label and are left out. Only a CT study has any."""
        return set()

    def pair(self, sources: dict[Path, SourceFile], indexed_masks: set[Path]) -> None:
        """Give each mask, SEG and annotation to its image, except the files that an index names."""
        by_name, by_uid = (
            layout.ImagesByName({source.name: path for path, source in sources.items()}),
            defaultdict(list),
        )
        for path, source in sources.items():
            by_uid[source.uid].append(path)
        for path in self._masks:
            if path not in indexed_masks and path not in sources:
                self._attach(MaskPicture(path), by_name.fitting(self.name(path)), "has no film of its name")
        for path in self._segs:
            with self.problems.gathering():
                for seg in () if path in indexed_masks else read_seg(path, self._classes):
                    if by_uid[seg.source_uid] or not seg.unedited:
                        self._attach(seg, by_uid[seg.source_uid], f"its film, {seg.source_uid}, is not there")
        self._pair_exports(by_name)
        self._stone_folders_label = not any(
            layout.in_stone_folder(self.name(path)) for path in (*self._outlines, *indexed_masks)
        )

    def outlines_in(self, path: Path, source: SourceFile) -> Outlines:
        """The outlines in the file that an index gives as this image's mask."""
        if is_picture(path):
            return MaskPicture(path)
        if tags.text(read_header(path), "SOPClassUID") not in SEGMENTATION_CLASSES:
            raise DatasetError.at(path, "is neither a mask picture nor a DICOM SEG")
        segs = read_seg(path, self._classes)
        if len(segs) > 1 and not source.uid:
            raise DatasetError.at(path, f"lies on several films, and {source.name} has no UID to choose by")
        if seg := next((seg for seg in segs if source.uid in (seg.source_uid, "")), None):
            return seg
        raise DatasetError.at(path, f"lies on another film than {source.name}")

    def _pair_exports(self, by_name: layout.ImagesByName) -> None:
        def images_of(text_file: Path) -> list[Path]:
            name = f"{self.name(text_file)[:-4]}.png"
            return by_name.fitting(name) or by_name.fitting(exports.without_upload_prefix(name))

        for annotation in exports.read_exports(self._exports, self._classes, self.problems):
            # One with nothing drawn may be of an image that was taken out.
            with (self.unmatched if annotation.regions or annotation.label else Problems()).gathering():
                self._outlines[self._image_of(annotation)].append(annotation)
        with self.problems.gathering():
            for annotation, images in exports.read_yolo_files(
                self._exports, images_of, self._classes, self.problems
            ):
                self._attach(annotation, images, "has no film of its name")

    def _image_of(self, annotation: Annotation) -> Path:
        folder, name = annotation.path.parent, annotation.file_name
        # CVAT writes annotations/instances_train.json for images/train/.
        subset = folder.parent / "images" / annotation.path.stem.rpartition("_")[2]
        near = (path for path in (folder / name, subset / name) if path in self.sources)
        return next(near, None) or self.find(name, str(annotation.path), image=True)

    def _attach(self, outlines: Outlines, sources: list[Path], if_none: str) -> None:
        self._check_fit(outlines.path, sources, if_none)
        for source in sources:
            self._outlines[source].append(outlines)

    def _check_fit(self, outlines: Path, sources: list[Path], if_none: str) -> None:
        if not sources:
            self.unmatched.add(outlines, if_none)
        elif len(sources) > 1:
            self.problems.add(outlines, f"fits {' and '.join(map(self.name, sources))}; keep one of them")

    def _note_unreadable(self, error: OSError) -> None:
        self.unmatched.add(error.filename, f"cannot be read: {error.strerror}")

    def _classify(self, path: Path) -> None:
        name = self.name(path)
        parts = layout.folded(name).split("/")
        for start in range(len(parts)):
            for last in {parts[-1], layout.stem(parts[-1])}:
                self._by_ending["/".join([*parts[start:-1], last])].append(path)
        if is_picture(path):
            if layout.is_mask(name):
                self._masks.append(path)
            else:
                self.sources[path] = SourceFile(name, path)
        elif is_nifti(path):
            self._classify_nifti(path)
        elif exports.may_be_an_export(path):
            self._exports.append(path)
        elif name.lower().endswith(_UNSUPPORTED_FORMATS):
            raise DatasetError.at(
                path, "is in a format that is not read; save it as DICOM, PNG, JPEG or TIFF"
            )
        elif path.suffix.lower() in layout.DICOM_SUFFIXES or _looks_like_dicom(path):
            self._classify_dicom(path)

    def _classify_nifti(self, path: Path) -> None:
        raise DatasetError.at(path, "is NIfTI, which is read only as CT: for a CT model or recipe")

    def _classify_dicom(self, path: Path) -> None:
        """An exported study's reports, presentation states and overlays of ours are passed over."""
        header = read_header(path)
        sop_class = tags.text(header, "SOPClassUID")
        if sop_class in SEGMENTATION_CLASSES:
            self._segs.append(path)
        elif (sop_class in RADIOGRAPH_CLASSES or "Rows" in header) and not is_own_result(header):
            self.sources[path] = self._dicom_source(path, header)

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
