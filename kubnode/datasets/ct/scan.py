"""The walk through a CT dataset: DICOM files are gathered into series, and NIfTI files are read too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kubnode.datasets import layout
from kubnode.datasets.ct.outlines import NiftiMask, SeriesSeg, read_series_seg
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.outlines import SEGMENTATION_CLASSES
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.scan import FolderScan, SourceFile, read_header
from kubnode.dicom import tags
from kubnode.dicom.read.ct.choose import choose
from kubnode.dicom.read.ct.slices import CtInstance, describe
from kubnode.dicom.read.identity import exact_text
from kubnode.dicom.syntaxes import CT_CLASSES


@dataclass(frozen=True)
class _Study:
    exact_patient_id: str  # tells apart IDs that differ only in bytes that cannot be decoded
    patient_id: str
    uid: str


class CtFolderScan(FolderScan):
    """Its `sources` are slices, NIfTI files, and the first file of each DICOM series."""

    def __init__(self, root: Path, stone_classes: StoneClasses) -> None:
        self.files: dict[Path, tuple[Path, ...]] = {}  # of each DICOM series
        self._studies: dict[_Study, dict[Path, CtInstance]] = defaultdict(dict)
        self._study_of: dict[Path, _Study] = {}
        self._chosen: set[Path] = set()  # the series that the node would analyse
        self._nifti_masks: list[Path] = []
        self._series_segs: list[Path] = []
        self._series_outlines: dict[Path, list[NiftiMask | SeriesSeg]] = defaultdict(list)
        super().__init__(root, stone_classes)
        for study, instances in self._studies.items():
            self._gather(study, instances)
        self._holders = self._name_series()

    def find(self, written: str, where: str, *, image: bool) -> Path:
        """A DICOM series is named by any of its files, or by a folder that holds it."""
        exact = self.root / written.replace("\\", "/")
        held = self._holders.get(exact) if image else None
        if image and not held:
            ending = f"/{layout.folded(written).strip('/')}"
            fitting = [path for path in self._holders if layout.folded(path.as_posix()).endswith(ending)]
            held = [series for path in fitting for series in self._holders[path]]
        if not held:
            return super().find(written, where, image=image)
        if len(held := self._prefer_chosen(held)) > 1:
            raise DatasetError.at(
                where, f"{written} could be {' or '.join(self.sources[p].name for p in held)}"
            )
        return held[0]

    def source(self, path: Path) -> SourceFile:
        if path in self.sources or is_picture(path):
            return super().source(path)
        if not is_nifti(path):
            raise DatasetError.at(
                path, "is neither NIfTI, a slice's picture, nor a CT series within the dataset"
            )
        return SourceFile(self.name(path), path)

    def in_stone_folder(self, name: str) -> bool:
        """Often only some of a CT dataset's stone cases are outlined."""
        return layout.in_stone_folder(name)

    def ignored(self, labelled: Collection[Path]) -> set[Path]:
        """Of each study, all series but the labelled ones, or else all but those that the node chooses."""
        wanted = {*labelled, *(path for path, outlines in self._series_outlines.items() if outlines)}
        decided = {self._study_of[path] for path in wanted if path in self._study_of}
        return {
            path
            for path, study in self._study_of.items()
            if path not in wanted and (study in decided or path not in self._chosen)
        }

    def pair(self, sources: dict[Path, SourceFile], indexed_masks: set[Path]) -> None:
        if not any(map(is_picture, sources)):  # a series' points are in millimetres, and are read apart
            self._exports.clear()
        super().pair(sources, indexed_masks)
        holders = self._holders | {path: [path] for path in sources if is_nifti(path)}
        by_name = layout.ImagesByName({self.name(path): path for path in holders})
        for path in (path for path in self._nifti_masks if path not in indexed_masks and path not in sources):
            if layout.is_nameless_mask(self.name(path)):
                fitting = [one for one in sources if one.is_relative_to(path.parent) and not is_picture(one)]
            else:
                fitting = [one for holder in by_name.fitting(self.name(path)) for one in holders[holder]]
            found = self._prefer_chosen([one for one in fitting if one in sources])
            self._check_fit(path, found, "has no series of its name")
            for series in found:
                self._series_outlines[series].append(NiftiMask(path, self._classes.mask_values()))
        for path in (path for path in self._series_segs if path not in indexed_masks):
            with self.problems.gathering():
                seg = read_series_seg(path, self._classes)
                found = [one for one, source in sources.items() if source.uid == seg.series_uid]
                if found or not seg.unedited:
                    self._check_fit(path, found, f"its series, {seg.series_uid}, is not there")
                for series in found:
                    self._series_outlines[series].append(seg)

    def series_outlines(self, series: SourceFile, named: Path | None) -> list[NiftiMask | SeriesSeg]:
        """`named` is the file that an index gives as its mask."""
        if named is None:
            return self._series_outlines.get(series.path, [])
        if is_nifti(named):
            return [NiftiMask(named, self._classes.mask_values())]
        if is_picture(named) or tags.text(read_header(named), "SOPClassUID") not in SEGMENTATION_CLASSES:
            raise DatasetError.at(named, "is neither a NIfTI mask nor a DICOM SEG")
        seg = read_series_seg(named, self._classes)
        if series.uid not in (seg.series_uid, ""):
            raise DatasetError.at(named, f"lies on another series than {series.name}")
        return [seg]

    def _classify_nifti(self, path: Path) -> None:
        if layout.is_mask(name := self.name(path)) or layout.is_nameless_mask(name):
            self._nifti_masks.append(path)
        else:
            self.sources[path] = SourceFile(name, path)

    def _classify_dicom(self, path: Path) -> None:
        header = read_header(path)
        sop_class = tags.text(header, "SOPClassUID")
        if sop_class in SEGMENTATION_CLASSES:
            self._series_segs.append(path)
        elif sop_class in CT_CLASSES:
            exact_id = exact_text(header, "PatientID")
            study = _Study(exact_id, tags.text(header, "PatientID"), tags.text(header, "StudyInstanceUID"))
            self._studies[study][path] = describe(header)

    def _gather(self, study: _Study, instances: dict[Path, CtInstance]) -> None:
        series = defaultdict(list)
        for path, instance in instances.items():
            series[instance.series_uid].append(path)
        # A study with nothing to analyse still counts, as its largest series.
        chosen = {choice.series_uid for choice in choose(instances.values()) if choice.stacks}
        chosen = chosen or {max(series, key=lambda uid: len(series[uid]))}
        for uid, paths in series.items():
            first = paths[0]
            self.files[first], self._study_of[first] = tuple(paths), study
            self.sources[first] = SourceFile(self.name(first), first, uid, study.patient_id)
            if uid in chosen:
                self._chosen.add(first)

    def _name_series(self) -> dict[Path, list[Path]]:
        """A series with its own folder takes its name. Returns the series in each file and folder."""
        holders = defaultdict(list)
        for first, files in self.files.items():
            folders = (folder for folder in first.parents if folder.is_relative_to(self.root))
            for holder in (*files, *folders):
                holders[holder].append(first)
        for first, files in self.files.items():
            if len(files) > 1 and holders[first.parent] == [first] and first.parent != self.root:
                source = self.sources[first]
                self.sources[first] = SourceFile(
                    self.name(first.parent), first, source.uid, source.patient_id
                )
        return dict(holders)

    def _prefer_chosen(self, series: list[Path]) -> list[Path]:
        """Of several, those that the node would analyse."""
        distinct = list(dict.fromkeys(series))
        return [path for path in distinct if path in self._chosen or path not in self.files] or distinct
