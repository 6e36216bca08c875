"""`kubnode labels`"""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import ConfigOption, actor, config_errors, fail, load_settings, opened_store

if TYPE_CHECKING:
    from kubnode.admin.reviews.labels import LabelExport

REPORT_S = 10.0

labels = typer.Typer(help="Export the readers' reviews as a dataset.", no_args_is_help=True)


@labels.command()
def export(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder for the datasets.")],
    model_labelled: Annotated[
        bool,
        typer.Option("--model-labelled", help="Also the unreviewed films whose CT is clear, for training."),
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Write the reviewed images and their stones, with no DICOM header. Burned-in text remains."""
    from kubnode.admin.jobs import ActionError
    from kubnode.admin.reviews.labels import export_labels

    settings, reported_at = load_settings(config), time.monotonic()

    def report(done: int) -> None:
        nonlocal reported_at
        if time.monotonic() > reported_at + REPORT_S:
            typer.echo(f"{done:,} cases so far.")
            reported_at = time.monotonic()

    try:
        with config_errors(), opened_store(settings) as store:
            done = export_labels(
                store, settings, out, actor(), with_model_labels=model_labelled, on_progress=report
            )
    except ActionError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
    _print(done)


def _print(done: "LabelExport") -> None:
    from kubnode.admin.reviews.labels import LEFT_OUT
    from kubnode.admin.wording import counted

    for modality, dataset in done.datasets.items():
        uses, by = done.count(modality, "use"), done.count(modality, "labelled_by")
        typer.echo(
            f"{dataset.folder}: {counted(uses.total(), 'case')} of "
            f"{counted(len(done.count(modality, 'patient')), 'patient')}. "
            f"For training: {uses['training']:,}. For testing, from the random sample: {uses['test']:,}."
            + (f" Model-labelled: {by['model']:,}." if by["model"] else "")
        )
    if done.left_out:
        typer.echo(f"Left out, and listed in {done.out / LEFT_OUT}:")
    for reason, count in Counter(done.left_out.values()).most_common():
        typer.echo(f"  {count:>5,}  {reason}")
    if not done.datasets:
        fail(
            "no case was exported"
            if done.left_out
            else "no case has been reviewed yet; review in the console"
        )
    typer.echo("Text that is burned into the pixels remains. Protect the folder like the images themselves.")
