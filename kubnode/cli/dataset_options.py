"""The options with which every command names a dataset."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.errors import fail

if TYPE_CHECKING:
    from kubnode.datasets import Case

_PANEL = "Dataset"

Data = Annotated[
    Path,
    typer.Option(
        "--data", help="A folder of films and their labels, or a CSV index.", rich_help_panel=_PANEL
    ),
]
MmPerPx = Annotated[
    float | None,
    typer.Option("--mm-per-px", help="The pixel spacing of films that state none.", rich_help_panel=_PANEL),
]
PatientPattern = Annotated[
    str | None,
    typer.Option(
        "--patient-pattern",
        metavar="REGEX",
        help="Finds the patient in a film's file name, such as '^(.+?)_'.",
        rich_help_panel=_PANEL,
    ),
]
StoneClasses = Annotated[
    list[str] | None,
    typer.Option(
        "--stone-class",
        metavar="NAME",
        help="A SEG segment or COCO category that is a stone, where names do not say. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]


def load_cases(
    data: Path, mm_per_px: float | None, patient_pattern: str | None, stone_classes: list[str] | None
) -> list[Case]:
    """The checked cases. With any problem, the command lists them all and ends."""
    from kubnode.datasets import DatasetError, DatasetOptions, read_dataset

    try:
        return read_dataset(data, DatasetOptions(mm_per_px, patient_pattern, tuple(stone_classes or ())))
    except DatasetError as error:
        fail(str(error))
