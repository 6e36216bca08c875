"""From a folder, or a CSV index of one, to checked CT cases."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kubnode.datasets.case import Label
from kubnode.datasets.ct.case import SeriesCase, SeriesOutlines, SliceCase, ValueNote
from kubnode.datasets.ct.outlines import SeriesSeg
from kubnode.datasets.ct.points import SeriesPoints, read_points
from kubnode.datasets.ct.scan import CtFolderScan
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.exports.table import POINTS
from kubnode.datasets.fingerprints import series_fingerprint
from kubnode.datasets.index import IndexEntry, read_notes, read_value_notes
from kubnode.datasets.layout import walk
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.options import DatasetOptions, StoneClasses
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.read import (
    CheckedCase,
    UncheckedCase,
    check_all,
    check_image,
    check_outlines,
    dataset_folder,
    declared,
    final_label,
    folder_sites,
    image_case,
    list_sources,
    notes_of,
    patient_of,
)
from kubnode.datasets.scan import SourceFile, read_header
from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.findings import Site

CtCases = list[SeriesCase] | list[SliceCase]

_AT_ONCE = 2  # series in memory while they are checked


def read_ct_dataset(root: Path, options: DatasetOptions = DatasetOptions()) -> CtCases:  # noqa: B008 - frozen
    """All series, or all slices. Raises DatasetError with every problem."""
    options.check()
    stone_classes, problems = StoneClasses(options.stone_classes), Problems()
    scan = CtFolderScan(dataset_folder(root), stone_classes)
    entries, sources = list_sources(root, scan, problems)
    pictures = [source for source in sources.values() if is_picture(source.path)]
    if 0 < len(pictures) < len(sources):
        raise DatasetError.at(
            root,
            f"holds both CT series and pictures, such as {pictures[0].name}; list one kind in a CSV index",
        )
    sites = folder_sites(sources)
    listed = [
        (source, entry, sites.get(path)) for path, source in sources.items() if (entry := entries[path])
    ]
    cases = (_slices if pictures else _series)(root, scan, listed, options, problems)
    with problems.gathering():
        stone_classes.check_all_seen()
    if problems:
        raise DatasetError(sorted(problems))
    if not cases:
        raise DatasetError.at(root, "holds no CT: no DICOM series, NIfTI file or picture of a slice")
    cases.sort(key=lambda case: case.name)
    return cases


def holds_only_ct(root: Path) -> bool:
    """There is a series, and no radiograph. A picture may be a film or a slice, and counts as a film."""
    found = False
    for path in walk(dataset_folder(root), on_error=lambda error: None):  # reading the dataset reports it
        with suppress(DatasetError):
            if (modality := _modality(path)) in ("CR", "DX"):
                return False
            found |= modality == "CT"
    return found


def _modality(path: Path) -> str:
    if is_nifti(path):
        return "CT"
    return "DX" if is_picture(path) else tags.term(read_header(path), "Modality")


_Listed = list[tuple[SourceFile, IndexEntry, Site | None]]


def _slices(
    root: Path, scan: CtFolderScan, listed: _Listed, options: DatasetOptions, problems: Problems
) -> list[SliceCase]:
    notes, pending = notes_of(root, scan, problems, read_notes), []
    for source, entry, site in listed:
        with problems.gathering():
            unchecked = image_case(source, entry, scan, options, site, notes.get(source.path, []))
            pending.append(UncheckedCase(SliceCase(**vars(unchecked.case)), unchecked.declared))
    return check_all(pending, _check_slice, problems, "slice")


def _check_slice(unchecked: UncheckedCase[SliceCase]) -> CheckedCase[SliceCase]:
    unchecked.case.pixels()
    return check_image(unchecked)


def _series(
    root: Path, scan: CtFolderScan, listed: _Listed, options: DatasetOptions, problems: Problems
) -> list[SeriesCase]:
    notes, pending = notes_of(root, scan, problems, read_value_notes), []
    points: dict[Path, SeriesPoints] = {}
    with problems.gathering():
        points = read_points(scan.root / POINTS, scan, problems) if (scan.root / POINTS).is_file() else {}
    for source, entry, site in listed:
        with problems.gathering():
            noted, pointed = notes.get(source.path, []), points.get(source.path)
            pending.append(_series_case(source, entry, scan, options, site, noted, pointed))
    return check_all(pending, _check_series, problems, "series", _AT_ONCE)


def _series_case(
    source: SourceFile,
    entry: IndexEntry,
    scan: CtFolderScan,
    options: DatasetOptions,
    site: Site | None,
    notes: list[ValueNote],
    points: SeriesPoints | None,
) -> UncheckedCase[SeriesCase]:
    found = scan.series_outlines(source, entry.mask)
    drawn = [each for each in found if not (isinstance(each, SeriesSeg) and each.unedited)]
    check_outlines(source, drawn)
    outlines: tuple[SeriesOutlines, ...] = (*drawn, points) if points else tuple(drawn)
    label = declared(source, entry, scan, options, found, outlines)
    case = SeriesCase(
        source.name,
        scan.files.get(source.path, (source.path,)),
        label or Label.UNREAD,
        patient=patient_of(source, entry, options),
        site=entry.site or site,
        outlines=outlines,
        notes=tuple(notes),
        use=entry.use,
        model_labelled=entry.model_labelled,
    )
    return UncheckedCase(case, label)


def _check_series(unchecked: UncheckedCase[SeriesCase]) -> CheckedCase[SeriesCase]:
    case = unchecked.case
    try:
        volume = case.volume()
    except Unreadable as error:
        raise DatasetError.at(case.path, str(error)) from error
    except OutOfScope as error:
        if case.outlines:
            raise DatasetError.at(case.path, f"makes no volume to lay its outlines on: {error}") from error
        return CheckedCase(case, None, [])
    sizes = [int(np.count_nonzero(stone.mask.voxels)) for stone in case.stones(volume)]
    case = replace(case, label=final_label(unchecked, sizes), fingerprint=series_fingerprint(volume))
    return CheckedCase(case, hashlib.sha256(np.ascontiguousarray(volume.hu).data).digest(), sizes)
