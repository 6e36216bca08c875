"""The options that every training command shares."""

from pathlib import Path
from typing import Annotated

import typer

Work = Annotated[Path | None, typer.Option(help="For checkpoints. By default, OUT.work beside OUT.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**31 - 1, help="Fixes the split, the samples and the training.")
]


def work_folder(out: Path, work: Path | None) -> Path:
    """`out` is made now, so that a bad path does not cost a whole run."""
    out.mkdir(parents=True, exist_ok=True)
    return work or Path(f"{out.resolve()}.work")
