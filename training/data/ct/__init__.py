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
    return {
        int(at): marks
        for key, marks in read_anatomy().items()
        for series, _, at in [key.partition("#")]
        if series in (f"ct-series/{name}", f"ct-pelvis/{name}.nii.gz")
    }


def read_foci(name: str) -> dict[tuple[int, int, int], str]:
    """What each dense focus of a series is, by the slice, row and column of its densest voxel."""
    with (FOLDER / "foci.csv").open(encoding="utf-8", newline="") as file:
        return {
            (int(row["slice"]), int(row["y"]), int(row["x"])): row["kind"]
            for row in csv.DictReader(file)
            if row["series"] == name
        }
