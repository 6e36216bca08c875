"""`kubnode train` and `kubnode experiment`. Light to import, so that `--help` works without the extra."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from kubnode.cli.common import fail

from .common.errors import TrainingError
from .comparison.command import experiment_pairs
from .ct.command import ct_folds, ct_test_set, train_ct
from .kub.command import kub_folds, kub_test_set, train_kub
from .papers.ct.command import experiment_ct_paper, train_ct_paper
from .papers.kub.command import experiment_kub_paper, train_kub_paper
from .refit.command import train_scorer
from .site.command import experiment_site

EXTRA = ("keras", "tensorflow", "tf2onnx", "segmentation_models", "safetensors", "matplotlib", "sklearn")
SCORERS = ("sklearn",)

train = typer.Typer(help="Train a model bundle.", no_args_is_help=True)
experiment = typer.Typer(help="Repeat a paper's comparisons.", no_args_is_help=True)


def prepare(
    sources: Annotated[Path, typer.Option(help="A folder of your unpacked downloads, in any layout.")],
    out: Annotated[Path, typer.Option(help="The training folder to make or complete.")],
) -> None:
    """Lay out the public training data from your own downloads, and list what is missing."""
    from .data.prepare import describe, prepare
    from .data.sources import read_sources

    typer.echo("\n".join(describe(prepare(sources, out, read_sources()), out)))


def _guarded(
    command: Callable[..., None], needs: tuple[str, ...] = EXTRA, scorers_only: tuple[str, ...] = ()
) -> Callable[..., None]:
    """A missing extra, or a fault that the user can fix, ends the command with one message.

    With any option in `scorers_only`, the command trains no network.
    """

    @wraps(command)
    def run(**options: Any) -> None:
        from kubnode.datasets import DatasetError
        from kubnode.inference.bundle import BundleError

        needed = SCORERS if any(options.get(name) for name in scorers_only) else needs
        if missing := [name for name in needed if find_spec(name) is None]:
            fail(f"training needs {', '.join(missing)}; install kubnode with its extra: kubnode[train]")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        try:
            command(**options)
        except (TrainingError, BundleError, DatasetError, OSError) as error:
            fail(str(error))

    return run


train.command("prepare")(_guarded(prepare, needs=()))
train.command("scorer")(_guarded(train_scorer, needs=()))
train.command("kub")(_guarded(train_kub))
train.command("kub-paper")(_guarded(train_kub_paper))
train.command("ct")(_guarded(train_ct, scorers_only=("base", "networks")))
train.command("ct-paper")(_guarded(train_ct_paper))
experiment.command("pairs")(_guarded(experiment_pairs, needs=()))
experiment.command("site")(_guarded(experiment_site, needs=()))
experiment.command("kub-paper")(_guarded(experiment_kub_paper))
experiment.command("kub-test-set")(_guarded(kub_test_set))
experiment.command("kub-folds")(_guarded(kub_folds))
experiment.command("ct-paper")(_guarded(experiment_ct_paper))
experiment.command("ct-folds")(_guarded(ct_folds, needs=SCORERS))
experiment.command("ct-test-set")(_guarded(ct_test_set))
