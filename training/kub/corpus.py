"""Training films, cached on disk at working size, so that memory does not grow with their number."""

from __future__ import annotations

import csv
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets import Case, Label, fingerprint, without_tests
from kubnode.datasets.wrap import wrap_image
from kubnode.dicom.read.film import read_film
from kubnode.filters import Image, as_image
from kubnode.findings import Film
from kubnode.geometry import Mask, Orientation, Shape
from kubnode.inference.kub_parameters import KubGate
from kubnode.kub.anatomy import AnatomyMap, ViewClass, find_anatomy
from kubnode.kub.gate import reason_to_skip
from kubnode.kub.measure import FILM_LENGTH_MM
from kubnode.kub.preprocess import WorkingFilm, exposed_field

from ..common.errors import TrainingError
from ..data import kub
from ..data.kub.places import places_from_landmarks
from .unoutlined import stones_and_doubt

DOUBTFUL = 255  # in a film's marks; a stone's cover runs from 0 to STONE
STONE = 200
JOURNAL = "journal/"  # how the name of a film from an article starts

RELEASED_GATE = KubGate()


@dataclass(frozen=True, eq=False)
class TrainingFilm:
    """A film's exposed field: upright, normalised, with square pixels of `spacing_mm`."""

    name: str
    fingerprint: str
    view: ViewClass
    places: Image | None  # as in Anatomy; None where the atlas does not apply
    shape: Shape
    spacing_mm: float
    source_spacing_mm: float
    stones: tuple[tuple[float, float], ...]  # the (x, y) of each real stone
    file: Path
    hard_negatives: tuple[tuple[float, float], ...] = ()  # the (x, y) of what looks like a stone and is none
    mimics: tuple[tuple[str, float, float, float], ...] = ()  # as in FilmLabel, in this film's pixels

    def pixels(self) -> NDArray[np.uint16]:
        return np.asarray(np.load(self.file, mmap_mode="r"))

    def marks(self) -> NDArray[np.uint8] | None:
        path = self.file.with_suffix(".marks.npy")
        return np.asarray(np.load(path, mmap_mode="r")) if path.exists() else None

    def anatomy(self) -> AnatomyMap:
        if self.places is None:
            raise ValueError(f"{self.name} has no landmarks")
        return AnatomyMap(self.view, 0, self.places)


@dataclass(frozen=True)
class PublicFilm:
    """A row of the public radiographs' index, with the project's labels."""

    name: str
    path: Path
    patient: str
    spacing_mm: float | None
    part: str
    label: kub.FilmLabel

    def film(self) -> Film:
        return read_film(wrap_image(self.path, self.spacing_mm))

    def stones(self, shape: Shape) -> list[Mask]:
        outlines = (np.round(outline).astype(np.int32) for outline in self.label.stones)
        return [Mask.of(cv2.fillPoly(np.zeros(shape, np.uint8), [outline], 1) > 0) for outline in outlines]

    def doubtful(self, shape: Shape) -> list[Mask]:
        discs = np.round(self.label.doubtful).astype(int).tolist()
        return [Mask.of(cv2.circle(np.zeros(shape, np.uint8), (x, y), r, 1, -1) > 0) for x, y, r in discs]


def is_public(data: Path) -> bool:
    return (data / "radiographs" / "index.csv").is_file()


def public_films(data: Path, label_folder: Path | None = None) -> list[PublicFilm]:
    label_folder = label_folder or kub.FOLDER
    if not is_public(data):
        raise TrainingError(
            f"{data} has no radiographs/index.csv; make it with `kubnode train prepare`, "
            "or add --from BUNDLE to train on your own films"
        )
    known, parts = kub.film_labels(label_folder), kub.parts_by_patient(label_folder)
    films = []
    for folder, prefix in ((data / "radiographs", ""), (data / "journal", JOURNAL)):
        if not (folder / "index.csv").is_file():
            continue
        with (folder / "index.csv").open(encoding="utf-8", newline="") as index:
            for row in csv.DictReader(index):
                name, patient = prefix + row["file"], row["patient"]
                if name not in known or (patient and patient not in parts):
                    raise TrainingError(f"{label_folder} has no label or no part in the split for {name}")
                spacing_mm = float(row["mm_per_px"]) if row.get("mm_per_px") else None
                part = parts.get(patient, kub.ALWAYS_TRAINED)
                films.append(PublicFilm(name, folder / row["file"], patient, spacing_mm, part, known[name]))
    if len(films) < len(known):
        _check_partial(films, len(known), data)
    return films


def _check_partial(films: Sequence[PublicFilm], labelled: int, folder: Path) -> None:
    """Now, since the validation films are first needed after hours of training."""
    frontal = [film for film in films if film.label.landmarks and not film.name.startswith("lumbar/")]
    parts = {part: [film for film in frontal if film.part == part] for part in (kub.VALIDATION, kub.TEST)}
    held = f"{folder} holds {len(films)} of the {labelled} labelled films"
    if empty := [part for part, found in {"training": trained_on(frontal), **parts}.items() if not found]:
        raise TrainingError(
            f"{held}, and no abdomen or pelvis for {' or '.join(empty)}; add more by `kubnode train prepare`"
        )
    print(f"{held}, so figures will differ from the model card's", flush=True)


def trained_on(films: Iterable[PublicFilm]) -> list[PublicFilm]:
    return [film for film in films if film.part not in (kub.TEST, kub.VALIDATION, kub.STONES)]


def declared(cases: Sequence[Case]) -> list[Case]:
    """A site's unread film may show a stone, and training on it would teach the model to miss that."""
    kept = [
        case for case in without_tests(cases) if case.located and case.label in (Label.STONE, Label.NORMAL)
    ]
    if not kept:
        raise TrainingError("no film for training has marked stones or is declared normal")
    if len(kept) < len(cases):
        print(
            f"{len(cases) - len(kept)} films are not trained on: they are unread, not KUBs, for testing, "
            "or labelled stone without saying where",
            flush=True,
        )
    return kept


def cache_public(films: Iterable[PublicFilm], spacing_mm: float, cache: Path) -> list[TrainingFilm]:
    return [_cache_public(film, spacing_mm, cache) for film in films]


def cache_cases(
    cases: Sequence[Case],
    anatomy_network: Callable[[Image], list[Image]],
    spacing_mm: float,
    cache: Path,
    gate: KubGate = RELEASED_GATE,
) -> list[TrainingFilm]:
    """A site's films, placed by a trained anatomy network. Those that the node would skip are left out."""
    films = []
    for number, case in enumerate(cases, start=1):
        if number % 100 == 0:
            print(f"prepared {number} of {len(cases)} films", flush=True)
        if case.fingerprint is None:
            continue
        film = case.film()
        found = find_anatomy(film, anatomy_network, gate)
        if reason := reason_to_skip(found, gate):
            print(f"{case.name} is left out. {reason}", flush=True)
            continue
        films.append(
            _store(
                case.name,
                film,
                found.working(spacing_mm),
                found.anatomy.view,
                found.anatomy.places,
                found.width_mm,
                *stones_and_doubt(case),
                cache,
            )
        )
    return films


def _cache_public(public: PublicFilm, spacing_mm: float, cache: Path) -> TrainingFilm:
    film, label = public.film(), public.label
    rows, columns = field = exposed_field(film.pixels)
    places, width_mm = None, FILM_LENGTH_MM / max(film.shape)
    if label.landmarks:
        inside = {name: (x - columns.start, y - rows.start) for name, (x, y) in label.landmarks.items()}
        places, width_mm = places_from_landmarks(
            inside, (rows.stop - rows.start, columns.stop - columns.start)
        )
    width_mm = public.spacing_mm or width_mm
    working = WorkingFilm.of(film, field, Orientation(), width_mm, spacing_mm)
    marked = public.stones(film.shape), public.doubtful(film.shape)
    stored = _store(public.name, film, working, label.view, places, width_mm, *marked, cache)
    zoom = width_mm / spacing_mm
    mimics = tuple(
        (kind, (x + 0.5 - columns.start) * zoom - 0.5, (y + 0.5 - rows.start) * zoom - 0.5, radius * zoom)
        for kind, x, y, radius in label.mimics
    )
    return replace(stored, mimics=mimics)


def _store(
    name: str,
    film: Film,
    working: WorkingFilm,
    view: ViewClass,
    places: Image | None,
    width_mm: float,
    stones: Sequence[Mask],
    doubtful: Sequence[Mask],
    cache: Path,
) -> TrainingFilm:
    cache.mkdir(parents=True, exist_ok=True)
    file = cache / f"{hashlib.sha256(f'{name!a} {working.spacing_mm}'.encode()).hexdigest()[:20]}.npy"
    np.save(file, np.round(working.image * 65535).astype(np.uint16))
    marks = np.zeros(working.shape, np.uint8)
    for mask in doubtful:
        marks[working.from_source(mask, film.shape) > 0.5] = DOUBTFUL
    centres = []
    for mask in stones:
        cover = working.from_source(mask, film.shape)
        if cover.max() > 0.5:
            marks = np.maximum(marks, np.round(cover * STONE).astype(np.uint8))
            centres.append(Mask.of(cover > 0.5).centre[::-1])
        else:
            print(f"{name}: a stone is left out; it is outside the exposed field, or tiny", flush=True)
    file.with_suffix(".marks.npy").unlink(missing_ok=True)
    if marks.any():
        np.save(file.with_suffix(".marks.npy"), marks)
    places = None if places is None else as_image(places)
    return TrainingFilm(
        name,
        fingerprint(film),
        view,
        places,
        working.shape,
        working.spacing_mm,
        width_mm,
        tuple(centres),
        file,
    )
