"""From a folder, or a CSV index of one, to checked cases.

Every case and its outlines are opened once, so that nothing fails hours into a run. `read_dataset` reads
films; `ct.read` uses the same steps for CT.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from rich.console import Console
from rich.progress import track

from kubnode.datasets import layout
from kubnode.datasets.case import AnyCase, Case, Label, Outlines, StoneNote, Use
from kubnode.datasets.ct.case import SeriesOutlines
from kubnode.datasets.ct.outlines import SeriesSeg
from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.exports.annotation import Annotation
from kubnode.datasets.fingerprints import fingerprint
from kubnode.datasets.index import IndexEntry, read_index, read_notes
from kubnode.datasets.options import DatasetOptions, StoneClasses
from kubnode.datasets.outlines import MaskPicture, SegOutlines
from kubnode.datasets.scan import FolderScan, SourceFile
from kubnode.datasets.tables import read_text
from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import read_film
from kubnode.findings import Site
from kubnode.kub.measure import FILM_LENGTH_MM

Note = TypeVar("Note")

_NO_MASK = (
    "has no mask and no label; add its mask, boxes or points, "
    "or label it stone, normal or unread, in index.csv or by a folder of that name"
)
_UNMARKED = (
    "is listed in {} with nothing drawn, so it may not have been read; "
    "give it a label, or --unmarked-is-normal if all such images are normal"
)
_UNEDITED_RESULT = "is the model's own unedited result, which is no label; correct it, or outline it again"

ImageCase = TypeVar("ImageCase", bound=Case)

Item = TypeVar("Item")


@dataclass(frozen=True)
class UncheckedCase(Generic[AnyCase]):
    """A case that has not been opened: its shape, fingerprint and any undeclared label are not yet known."""

    case: AnyCase
    declared: Label | None


@dataclass(frozen=True)
class CheckedCase(Generic[AnyCase]):
    case: AnyCase
    digest: bytes | None  # of its pixels
    stone_sizes: list[int]


def read_dataset(root: Path, options: DatasetOptions = DatasetOptions()) -> list[Case]:  # noqa: B008 - frozen
    """Every film of a folder, or those that a CSV file lists. Raises DatasetError with every problem."""
    options.check()
    stone_classes, problems = StoneClasses(options.stone_classes), Problems()
    scan = FolderScan(dataset_folder(root), stone_classes)
    entries, sources = list_sources(root, scan, problems)
    notes, sites = notes_of(root, scan, problems, read_notes), folder_sites(sources)
    pending = []
    for path, source in sources.items():
        with problems.gathering():
            if entry := entries[path]:
                pending.append(image_case(source, entry, scan, options, sites.get(path), notes.get(path, [])))
    with problems.gathering():
        stone_classes.check_all_seen()
    cases = check_all(pending, check_image, problems)
    if problems:
        raise DatasetError(sorted(problems))
    if not cases:
        raise DatasetError.at(root, "holds no films (DICOM, PNG, JPEG or TIFF)")
    return sorted(cases, key=lambda case: case.name)


def read_about(root: Path) -> str | None:
    """The dataset's description, from about.txt."""
    path = _beside(dataset_folder(root), "about.txt")
    return read_text(path).strip() if path else None


def list_sources(
    root: Path, scan: FolderScan, problems: Problems
) -> tuple[Mapping[Path, IndexEntry | None], dict[Path, SourceFile]]:
    """The files that are asked for, paired with their outlines, and what the index says of each."""
    whole_folder = root == scan.root
    index = _beside(root, "index.csv") if whole_folder else root
    entries = read_index(index, scan, problems) if index else dict.fromkeys(scan.sources, IndexEntry())
    sources = {}
    for path in entries:
        with problems.gathering():
            sources[path] = scan.source(path)
    named_masks = {entry.mask for entry in entries.values() if entry and entry.mask}
    scan.pair(sources, named_masks)
    problems += scan.problems
    ignored = scan.ignored(entries if index else ())
    if whole_folder:
        problems += scan.unmatched
        for path in scan.sources.keys() - entries.keys() - named_masks - ignored:
            problems.add(path, f"is not in index.csv; add it, or use only the rows there with --data {index}")
    return entries, {path: source for path, source in sources.items() if path not in ignored}


def notes_of(
    root: Path,
    scan: FolderScan,
    problems: Problems,
    read: Callable[[Path, FolderScan, Problems], dict[Path, list[Note]]],
) -> dict[Path, list[Note]]:
    with problems.gathering():
        if (path := _beside(scan.root, "stones.csv")) and path != root:
            return read(path, scan, problems)
    return {}


def dataset_folder(root: Path) -> Path:
    if root.is_dir():
        return root
    if root.is_file() and root.suffix.lower() in (".csv", ".tsv", ".txt"):
        return root.parent
    raise DatasetError.at(root, "is neither a folder nor a CSV index" if root.exists() else "is not there")


def _beside(folder: Path, name: str) -> Path | None:
    with reading(folder):
        return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name), None)


def folder_sites(sources: dict[Path, SourceFile]) -> dict[Path, Site | None]:
    """Folders give sites only if they tell sites apart: `kidney_stones` alone may hold any stone."""
    sites = {path: layout.named_site(source.name) for path, source in sources.items()}
    return sites if len(set(sites.values()) - {None}) > 1 else {}


def patient_of(source: SourceFile, entry: IndexEntry, options: DatasetOptions) -> str | None:
    return entry.patient or options.patient_in(source.name) or source.patient_id or None


def image_case(
    source: SourceFile,
    entry: IndexEntry,
    scan: FolderScan,
    options: DatasetOptions,
    site: Site | None,
    notes: list[StoneNote],
) -> UncheckedCase[Case]:
    found = [scan.outlines_in(entry.mask, source)] if entry.mask else []
    found += [each for each in scan.outlines_of(source.path) if not entry.mask or _is_points(each)]
    annotations = [each for each in found if isinstance(each, Annotation)]
    found = [each for each in found if not isinstance(each, Annotation) or each.regions]
    outlines = tuple(each for each in found if not (isinstance(each, SegOutlines) and each.unedited))
    if annotations:
        entry = replace(entry, label=_annotated_label(source, entry, scan, options, annotations, outlines))
    label = declared(source, entry, scan, options, found, outlines)
    check_outlines(source, outlines)
    case = Case(
        source.name,
        source.path,
        label or Label.UNREAD,
        shape=(0, 0),
        patient=patient_of(source, entry, options),
        spacing_mm=entry.spacing_mm or options.spacing_mm,
        site=entry.site or site,
        outlines=outlines,
        notes=tuple(notes),
        use=entry.use,
        model_labelled=entry.model_labelled,
    )
    return UncheckedCase(case, label)


def _annotated_label(
    source: SourceFile,
    entry: IndexEntry,
    scan: FolderScan,
    options: DatasetOptions,
    annotations: Sequence[Annotation],
    outlines: Sequence[Outlines],
) -> Label | None:
    """The index and the folders decide, but stone and normal must not contradict each other."""
    given = entry.label or _folder_label(source, scan, bool(outlines))
    said = {each.label: each.path.name for each in annotations if each.label}
    if {Label.STONE, Label.NORMAL} <= {given, *said}:
        raise DatasetError.at(
            source.path, f"is labelled both stone and normal; check it in {' and '.join(said.values())}"
        )
    if given or said or outlines or options.unlabelled:
        return given or next(iter(said), None)
    if not options.unmarked_is_normal:
        raise DatasetError.at(source.path, _UNMARKED.format(annotations[0].path.name))
    return Label.NORMAL


def _folder_label(source: SourceFile, scan: FolderScan, has_outlines: bool) -> Label | None:
    """A folder named stone may hold films with empty masks."""
    name = scan.name(source.path)
    if not has_outlines and scan.in_stone_folder(name):
        return Label.STONE
    return layout.declared_label(f"{scan.root.resolve().name}/{name}")


def declared(
    source: SourceFile,
    entry: IndexEntry,
    scan: FolderScan,
    options: DatasetOptions,
    found: Sequence[Outlines | SeriesOutlines],
    usable: Sequence[Outlines | SeriesOutlines],
) -> Label | None:
    """The label that the index or a folder gives."""
    label = entry.label or _folder_label(source, scan, bool(found))
    if options.unlabelled and not usable:
        label = label or Label.UNREAD
    if not usable and label is None:
        raise (
            DatasetError.at(found[0].path, _UNEDITED_RESULT)
            if found
            else DatasetError.at(source.path, _NO_MASK)
        )
    return label


def _is_points(outlines: Outlines | SeriesOutlines) -> bool:
    return isinstance(outlines, Annotation) and outlines.points_only


def check_outlines(source: SourceFile, outlines: Sequence[Outlines | SeriesOutlines]) -> None:
    """Several mask pictures are one for each stone; several files of other kinds conflict, except points."""
    drawn = [each for each in outlines if not _is_points(each)]
    if len(drawn) > 1 and not all(isinstance(each, MaskPicture) for each in drawn):
        names = " and ".join(each.path.name for each in drawn)
        raise DatasetError.at(source.path, f"is outlined in {names}; keep one, or name it in index.csv")
    for each in outlines:
        if (
            isinstance(each, SegOutlines | SeriesSeg)
            and source.uid
            and each.patient_id not in (source.patient_id, "")
        ):
            raise DatasetError.at(each.path, f"has another Patient ID than its film, {source.name}")


def check_all(
    pending: Sequence[UncheckedCase[AnyCase]],
    check_case: Callable[[UncheckedCase[AnyCase]], CheckedCase[AnyCase]],
    problems: Problems,
    noun: str = "film",
    at_once: int = 4,  # each holds a full-size film and its mask
) -> list[AnyCase]:
    def check(unchecked: UncheckedCase[AnyCase]) -> CheckedCase[AnyCase] | Problems:
        """Problems are returned, since a raised error would keep the pixels alive in its traceback."""
        found = Problems()
        with found.gathering():
            return check_case(unchecked)
        return found

    cases: list[AnyCase] = []
    first_with: dict[bytes, CheckedCase[AnyCase]] = {}
    pool = ThreadPoolExecutor(min(at_once, os.cpu_count() or 1))
    try:
        for future in progress(
            [pool.submit(check, unchecked) for unchecked in pending], f"Checking each {noun}"
        ):
            if isinstance(checked := future.result(), Problems):
                problems += checked
                continue
            cases.append(checked.case)
            if checked.digest:
                first = first_with.setdefault(checked.digest, checked)
                if problem := _duplicate_problem(first, checked):
                    problems.add(checked.case.path, f"is the same {noun} as {first.case.name}{problem}")
    finally:
        pool.shutdown(cancel_futures=True)
    tested = {case.group: case.name for case in cases if case.use is Use.TEST}
    for case in cases:
        if case.use is Use.TRAINING and case.group in tested:
            problems.add(
                case.path, f"is for training, but its patient has a test {noun}, {tested[case.group]}"
            )
    return cases


def check_image(unchecked: UncheckedCase[ImageCase]) -> CheckedCase[ImageCase]:
    dataset = unchecked.case.dataset()
    shape = int(tags.number(dataset, "Rows") or 0), int(tags.number(dataset, "Columns") or 0)
    case, digest = replace(unchecked.case, shape=shape, pixel_mm=FILM_LENGTH_MM / max(*shape, 1)), None
    try:
        film = read_film(dataset)
    except Unreadable as error:
        raise DatasetError.at(case.path, str(error)) from error
    except OutOfScope:
        pass
    else:
        case = replace(case, fingerprint=fingerprint(film), pixel_mm=max(film.spacing_mm or [case.pixel_mm]))
        digest = hashlib.sha256(film.pixels[::2].tobytes()).digest()
    areas = [stone.mask.area for stone in case.stones()]
    return CheckedCase(replace(case, label=final_label(unchecked, areas)), digest, areas)


def final_label(unchecked: UncheckedCase[AnyCase], stone_sizes: list[int]) -> Label:
    label = unchecked.declared or (Label.STONE if stone_sizes else Label.NORMAL)
    if stone_sizes and label is not Label.STONE:
        raise DatasetError.at(unchecked.case.path, f"is declared {label}, but its mask shows a stone")
    if unchecked.case.outlines and not stone_sizes and label is Label.STONE:
        raise DatasetError.at(unchecked.case.path, "is labelled stone, but its mask shows none")
    return label


def _duplicate_problem(first: CheckedCase[AnyCase], copy: CheckedCase[AnyCase]) -> str | None:
    """Copies must not contradict each other, nor end up on both sides of a split."""
    if (first.case.label, first.stone_sizes) != (copy.case.label, copy.stone_sizes):
        return ", but is labelled or outlined otherwise; keep one"
    if first.case.group != copy.case.group:
        return "; keep one, or give them one patient"
    return None


def progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Shown on a terminal only, so that logs and pipes stay clean."""
    console = Console(stderr=True)
    return track(items, description, console=console, transient=True) if console.is_terminal else items
