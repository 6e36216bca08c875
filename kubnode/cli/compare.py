"""`kubnode compare`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubnode.cli.common import fail
from kubnode.service.loading import loading

if TYPE_CHECKING:
    from kubnode.pipeline import Result
    from kubnode.pipeline.models import Models

STUDY = "A DICOM file, or the folder of one study."


def compare(
    earlier: Annotated[Path, typer.Argument(metavar="EARLIER", exists=True, help=STUDY)],
    later: Annotated[Path, typer.Argument(metavar="LATER", exists=True, help=STUDY)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")],
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A KUB or CT bundle, in place of the shipped one.")
    ] = None,
) -> None:
    """Say what changed between two KUBs, two CTs, or a CT and a later KUB of one patient."""
    with loading():
        from PIL import Image

        from kubnode.dicom.read.dates import made_after
        from kubnode.inference.bundle import BundleError
        from kubnode.pipeline.compare import compare_examined
        from kubnode.pipeline.models import load_models_with

    try:
        models = load_models_with(model)
        first, second = _examine(earlier, models), _examine(later, models)
        if swapped := made_after(first.source, second.source):
            first, second = second, first
        result = compare_examined(first, second)
        if result.comparison is None or result.overlay is None:
            fail(f"no comparison. {result.analysis.reason}")
        out.mkdir(parents=True, exist_ok=True)
        for kind, dataset in result.objects.items():
            dataset.save_as(out / f"comparison.{kind}.dcm", enforce_file_format=True)
        Image.fromarray(result.overlay).save(out / "comparison.png", compress_level=1)
        (out / "comparison.json").write_text(json.dumps(result.comparison, indent=2) + "\n", encoding="utf-8")
    except BundleError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
    if swapped:
        typer.echo(
            "By their dates the second study is the earlier one, so they are compared in that order.\n"
        )
    typer.echo(f"{result.comparison['report']}\n\nWrote {out / 'comparison.json'}, a picture and DICOM.")


def _examine(path: Path, models: Models) -> Result:
    """Of a study's several films or series, the one that leaves out the least."""
    from kubnode.cli.batch import find_inputs, holds_dicom, plan_jobs
    from kubnode.dicom.read.identity import owner
    from kubnode.findings import was_analysed
    from kubnode.pipeline.compare import examine_study
    from kubnode.pipeline.ct import count_gaps

    jobs = plan_jobs([file for file in find_inputs([path]) if holds_dicom(file)])
    if not jobs:
        fail(f"found no DICOM file in {path}; a comparison needs the header's patient and date")
    best, owners = None, set()
    for job in [job for job in jobs if not (job.choice and job.choice.reason)] or jobs:
        result = examine_study(
            job.files, models, [stack.to_record() for stack in job.choice.stacks] if job.choice else ()
        )
        if was_analysed(result.analysis):
            owners.add(owner(result.source))
        if len(owners) > 1:
            fail(f"{path} holds more than one study; give the file or the folder of one")
        rank = not was_analysed(result.analysis), count_gaps(result.analysis)
        if best is None or rank < best[0]:
            best = rank, result, job
    assert best
    if len(jobs) > 1:
        typer.echo(f"Of {len(jobs)} images or series in {path}, using {best[2].files[0]}.")
    return best[1]
