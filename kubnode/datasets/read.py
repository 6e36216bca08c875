"""From a folder, or a CSV index of one, to checked cases."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from kubnode.datasets import layout
from kubnode.datasets.case import Case, Label, Outlines, StoneNote
from kubnode.datasets.check import Draft, check_all, open_film
from kubnode.datasets.ct.case import SeriesOutlines
from kubnode.datasets.ct.outlines import SeriesSeg
from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.index import IndexEntry, read_index, read_notes
from kubnode.datasets.masks import MaskPicture
from kubnode.datasets.options import DatasetOptions, StoneClasses
from kubnode.datasets.scan import FolderScan, SourceFile
from kubnode.datasets.seg import SegOutlines
from kubnode.datasets.table import read_text
from kubnode.findings import Site

Note = TypeVar("Note")

_NO_MASK = (
    "has no mask; add one, or if it has no stone declare that with an empty mask, "
    "the label normal in index.csv, or a folder named normal"
)
_OUR_OWN = "is the model's own unedited result, which is no label; correct it, or outline it afresh"


def read_dataset(root: Path, options: DatasetOptions = DatasetOptions()) -> list[Case]:  # noqa: B008 - frozen
    """Every film of a folder, or those that a CSV file lists. Raises DatasetError with every problem."""
    options.check()
    stone_classes, problems = StoneClasses(options.stone_classes), Problems()
    survey = FolderScan(dataset_folder(root), stone_classes)
    entries, films = list_films(root, survey, problems)
    notes, sites = notes_of(root, survey, problems, read_notes), folder_sites(films)
    drafts = []
    for path, film in films.items():
        with problems.gathering():
            if entry := entries[path]:
                drafts.append(film_draft(film, entry, survey, options, sites.get(path), notes.get(path, [])))
    with problems.gathering():
        stone_classes.check_all_seen()
    cases = check_all(drafts, open_film, problems)
    if problems:
        raise DatasetError(sorted(problems))
    if not cases:
        raise DatasetError.at(root, "holds no films (DICOM, PNG, JPEG or TIFF)")
    return sorted(cases, key=lambda case: case.name)


def read_about(root: Path) -> str | None:
    """The dataset's own account of itself, from about.txt."""
    path = _beside(dataset_folder(root), "about.txt")
    return read_text(path).strip() if path else None


def list_films(
    root: Path, survey: FolderScan, problems: Problems
) -> tuple[Mapping[Path, IndexEntry | None], dict[Path, SourceFile]]:
    """The films that are asked for, paired with their outlines, and what the index says of each."""
    whole_folder = root == survey.root
    index = _beside(root, "index.csv") if whole_folder else root
    entries = read_index(index, survey, problems) if index else dict.fromkeys(survey.films, IndexEntry())
    films = {}
    for path in entries:
        with problems.gathering():
            films[path] = survey.source(path)
    named_masks = {entry.mask for entry in entries.values() if entry and entry.mask}
    survey.pair(films, named_masks)
    problems += survey.problems
    needless = survey.needless(entries if index else ())
    if whole_folder:
        problems += survey.strays
        for path in survey.films.keys() - entries.keys() - named_masks - needless:
            problems.add(path, f"is not in index.csv; add it, or use only the rows there with --data {index}")
    return entries, {path: film for path, film in films.items() if path not in needless}


def notes_of(
    root: Path,
    survey: FolderScan,
    problems: Problems,
    read: Callable[[Path, FolderScan, Problems], dict[Path, list[Note]]],
) -> dict[Path, list[Note]]:
    with problems.gathering():
        if (path := _beside(survey.root, "stones.csv")) and path != root:
            return read(path, survey, problems)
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


def folder_sites(films: dict[Path, SourceFile]) -> dict[Path, Site | None]:
    """Folders give sites only if they tell sites apart: `kidney_stones` alone may hold any stone."""
    sites = {path: layout.named_site(film.name) for path, film in films.items()}
    return sites if len(set(sites.values()) - {None}) > 1 else {}


def film_draft(
    film: SourceFile,
    entry: IndexEntry,
    survey: FolderScan,
    options: DatasetOptions,
    site: Site | None,
    notes: list[StoneNote],
    label_will_do: bool = False,
) -> Draft[Case]:
    found = [survey.outlines_in(entry.mask, film)] if entry.mask else survey.outlines_of(film.path)
    outlines = tuple(each for each in found if not (isinstance(each, SegOutlines) and each.unedited))
    label = declared(film, entry, survey, options, found, outlines, label_will_do)
    check_outlines(film, outlines)
    case = Case(
        film.name,
        film.path,
        label or Label.UNREAD,
        shape=(0, 0),
        patient=entry.patient or options.patient_in(film.name) or film.patient_id or None,
        spacing_mm=entry.spacing_mm or options.spacing_mm,
        site=entry.site or site,
        outlines=outlines,
        notes=tuple(notes),
    )
    return Draft(case, label)


def declared(
    film: SourceFile,
    entry: IndexEntry,
    survey: FolderScan,
    options: DatasetOptions,
    found: Sequence[Outlines | SeriesOutlines],
    usable: Sequence[Outlines | SeriesOutlines],
    label_will_do: bool,
) -> Label | None:
    """The label that the index or a folder gives. Only for CT will the label stone do without outlines."""
    label = entry.label or layout.declared_label(f"{survey.root.resolve().name}/{survey.name(film.path)}")
    if options.unlabelled and not usable:
        label = label or Label.UNREAD
    if not usable and (label is None or (label is Label.STONE and not label_will_do)):
        raise DatasetError.at(found[0].path, _OUR_OWN) if found else DatasetError.at(film.path, _NO_MASK)
    return label


def check_outlines(film: SourceFile, outlines: Sequence[Outlines | SeriesOutlines]) -> None:
    """Several mask pictures are one for each stone; several files of other kinds are rival readings."""
    if len(outlines) > 1 and not all(isinstance(each, MaskPicture) for each in outlines):
        rivals = " and ".join(each.path.name for each in outlines)
        raise DatasetError.at(film.path, f"is outlined in {rivals}; keep one, or name it in index.csv")
    for each in outlines:
        if (
            isinstance(each, SegOutlines | SeriesSeg)
            and film.uid
            and each.patient_id not in (film.patient_id, "")
        ):
            raise DatasetError.at(each.path, f"has another Patient ID than its film, {film.name}")
