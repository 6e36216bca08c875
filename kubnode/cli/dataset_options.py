"""The options with which every command names a dataset."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from kubnode.cli.common import fail

if TYPE_CHECKING:
    from kubnode.datasets import Case, DatasetOptions
    from kubnode.datasets.ct.read import CtCases

Cases = TypeVar("Cases")

_PANEL = "Dataset"

Data = Annotated[
    Path,
    typer.Option(
        "--data", help="A folder of images and their labels, or a CSV index.", rich_help_panel=_PANEL
    ),
]
MmPerPx = Annotated[
    float | None,
    typer.Option("--mm-per-px", help="The pixel spacing of images that have none.", rich_help_panel=_PANEL),
]
PatientPattern = Annotated[
    str | None,
    typer.Option(
        "--patient-pattern",
        metavar="REGEX",
        help="Finds the patient in a file name, such as '^(.+?)_'.",
        rich_help_panel=_PANEL,
    ),
]
StoneClasses = Annotated[
    list[str] | None,
    typer.Option(
        "--stone-class",
        metavar="NAME",
        help="A class, SEG segment or NIfTI value that is a stone, if names do not say. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]
UnmarkedIsNormal = Annotated[
    bool,
    typer.Option(
        "--unmarked-is-normal",
        help="An image that a COCO or CVAT file lists with nothing drawn on it is normal.",
        rich_help_panel=_PANEL,
    ),
]


def load_kub_cases(
    data: Path,
    mm_per_px: float | None,
    patient_pattern: str | None,
    stone_classes: list[str] | None,
    unmarked_is_normal: bool = False,
) -> list[Case]:
    """The checked cases. With any problem, the command lists them all and ends."""
    from kubnode.datasets import read_dataset

    return _load(read_dataset, data, mm_per_px, patient_pattern, stone_classes, unmarked_is_normal)


def load_ct_cases(
    data: Path,
    mm_per_px: float | None,
    patient_pattern: str | None,
    stone_classes: list[str] | None,
    unmarked_is_normal: bool = False,
) -> CtCases:
    """As `load_kub_cases`, for CT series or slices."""
    from kubnode.datasets import read_ct_dataset

    return _load(read_ct_dataset, data, mm_per_px, patient_pattern, stone_classes, unmarked_is_normal)


def _load(
    read: Callable[[Path, DatasetOptions], Cases],
    data: Path,
    mm_per_px: float | None,
    patient_pattern: str | None,
    stone_classes: list[str] | None,
    unmarked_is_normal: bool,
) -> Cases:
    from kubnode.datasets import DatasetError, DatasetOptions

    try:
        classes = tuple(stone_classes or ())
        return read(
            data, DatasetOptions(mm_per_px, patient_pattern, classes, unmarked_is_normal=unmarked_is_normal)
        )
    except DatasetError as error:
        fail(str(error))
