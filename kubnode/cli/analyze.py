"""`kubnode analyze`"""

from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.common import fail
from kubnode.dicom.memory import OUT_OF_MEMORY, is_lack_of_memory, raise_if_lack_of_memory
from kubnode.service.loading import loading


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="DICOM, NIfTI or picture files, or folders of them."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")],
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A KUB or CT bundle, in place of the shipped one.")
    ] = None,
    spacing_mm: Annotated[
        float | None,
        typer.Option(min=0.01, max=5, help="The pixel size of picture files. Without it they get no sizes."),
    ] = None,
) -> None:
    """Find stones in files, with no server. Writes DICOM results, overlay pictures and findings.json."""
    try:
        _analyze(paths, out, model, spacing_mm)
    except typer.Exit:
        raise
    except Exception as error:
        if is_lack_of_memory(error):
            fail(f"the analysis {OUT_OF_MEMORY}")
        raise


def _analyze(paths: list[Path], out: Path, model: Path | None, spacing_mm: float | None) -> None:
    with loading():
        from kubnode.cli.batch import FINDINGS, analyse_jobs, find_inputs, plan_jobs
        from kubnode.inference.bundle import BundleError
        from kubnode.pipeline import warm_up
        from kubnode.pipeline.models import load_models_with
        from kubnode.report.text import RESEARCH_USE

        warm_up()

    try:
        inputs = find_inputs(paths)
        if not inputs:
            fail(f"found no DICOM, NIfTI or picture file in {', '.join(map(str, paths))}")
        models, jobs = load_models_with(model), plan_jobs(inputs)
        failed = analyse_jobs(jobs, models, out, spacing_mm)
    except BundleError as error:
        raise_if_lack_of_memory(error)
        fail(str(error))
    except OSError as error:
        raise_if_lack_of_memory(error)
        fail(f"{error.filename or out}: {error.strerror}")
    typer.echo(f"Wrote {out / FINDINGS}. {RESEARCH_USE}")
    if failed:
        fail(f"{failed} of {len(jobs)} images or series failed")
