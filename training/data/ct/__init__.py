"""The project's own labels for the public CT data. ../README.md describes them."""

from __future__ import annotations

import csv
import json
from pathlib import Path

TRAINING, VALIDATION, TEST = "training", "validation", "test"
FOLDER = Path(__file__).parent

Marks = dict[str, list[list[float]]]  # for each structure, its points or ellipses


def read_split() -> dict[str, str]:
    """The part that each patient, or series, belongs to."""
    with (FOLDER / "split.csv").open(encoding="utf-8", newline="") as file:
        return {row["patient"]: row["part"] for row in csv.DictReader(file)}


def read_anatomy() -> dict[str, Marks]:
    anatomy: dict[str, Marks] = json.loads((FOLDER / "anatomy.json").read_bytes())
    return anatomy


def series_marks(name: str) -> dict[int, Marks]:
    """By slice, counted from the head."""
    prefix = f"ct-series/{name}#"
    return {
        int(key.removeprefix(prefix)): marks
        for key, marks in read_anatomy().items()
        if key.startswith(prefix)
    }
