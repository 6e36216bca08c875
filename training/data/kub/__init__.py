"""The project's own labels of the public radiographs, and their split by patient. See ../README.md."""

from __future__ import annotations

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubnode.kub.anatomy import ViewClass

FOLDER = Path(__file__).parent

TEST, VALIDATION, STONES = "test", "validation", "stones"
ALWAYS_TRAINED = "train"  # a film whose patient is not known


@dataclass(frozen=True)
class FilmLabel:
    """Points are (x, y) in the pixels of the film's file."""

    view: ViewClass
    age: str | None = None
    landmarks: Mapping[str, Sequence[float]] = field(default_factory=dict)
    stones: Sequence[Sequence[Sequence[float]]] = ()  # outlines
    doubtful: Sequence[Sequence[float]] = ()  # (x, y, radius) around what may be a stone
    mimics: Sequence[tuple[str, float, float, float]] = ()  # ("phlebolith" or "device", x, y, radius)


def film_labels(folder: Path = FOLDER) -> dict[str, FilmLabel]:
    entries = json.loads((folder / "films.json").read_bytes())
    return {name: FilmLabel(**{**entry, "view": ViewClass(entry["view"])}) for name, entry in entries.items()}


def parts_by_patient(folder: Path = FOLDER) -> dict[str, str]:
    with (folder / "split.csv").open(encoding="utf-8", newline="") as file:
        return {row["patient"]: row["part"] for row in csv.DictReader(file)}
