"""The options that training commands share. Light to import."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import typer

from .errors import TrainingError

Work = Annotated[Path | None, typer.Option(help="Folder for checkpoints. By default, OUT.work.")]
Seed = Annotated[
    int,
    typer.Option(min=0, max=2**31 - 1, metavar="N", help="Fixes the split, the samples and the training."),
]


class Panel:
    """Makes the options of one stage of training, which `--help` shows together."""

    def __init__(self, title: str) -> None:
        self.option = partial(typer.Option, rich_help_panel=title)
        self.epochs = self.count("Epochs.")
        self.steps = self.count("Steps per epoch. By default, one pass over the data.")
        self.rate = self.option(min=1e-8, metavar="RATE", help="Initial learning rate.")

    def count(self, text: str, least: int = 1, most: int | None = None) -> Any:
        return self.option(min=least, max=most, metavar="N", help=text)


_SIMCLR = Panel("SimCLR")


@dataclass(frozen=True)
class Pretraining:
    """SimCLR's settings. Neither paper gives any."""

    prefix: ClassVar[str] = "pretrain_"

    epochs: Annotated[int, _SIMCLR.epochs] = 100
    steps: Annotated[int | None, _SIMCLR.steps] = None
    rate: Annotated[float, _SIMCLR.rate] = 1e-4
    batch: Annotated[int, _SIMCLR.count("Images per step. Each gives two views.", least=2)] = 32
    temperature: Annotated[float, _SIMCLR.option(min=0.01, metavar="T", help="NT-Xent temperature.")] = 0.1


def check_identity(name: str, version: str) -> None:
    """Check these before training, because the manifest checks them only after it."""
    from kubnode.inference.bundle import NAME_PATTERN, VERSION_PATTERN

    if not (re.fullmatch(NAME_PATTERN, name) and re.fullmatch(VERSION_PATTERN, version)):
        raise TrainingError("--name takes up to 40 letters, digits, dots and dashes, and --version up to 20")


def work_folder(out: Path, work: Path | None) -> Path:
    """`out` is made now, so that a bad path does not cost a whole run."""
    out.mkdir(parents=True, exist_ok=True)
    return work or Path(f"{out.resolve()}.work")
