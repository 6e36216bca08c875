"""`kubnode analyze`"""

from pathlib import Path
from typing import Annotated

import typer

from kubnode.cli.errors import fail


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="DICOM, PNG, JPEG, TIFF or BMP files, or folders of them."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")],
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model bundle. Default: the shipped one.")
    ] = None,
    spacing_mm: Annotated[
        float | None,
        typer.Option(min=0.01, max=5, help="The pixel size of picture files. Without it they get no sizes."),
    ] = None,
) -> None:
    """Find stones in files, with no server. Writes DICOM results, overlay pictures and findings.json."""
    from kubnode.analysis.bundle import BundleError
    from kubnode.analysis.model import load_model
    from kubnode.cli.batch import FINDINGS, analyse_files, find_inputs
    from kubnode.results.wording import RESEARCH_USE

    try:
        inputs = find_inputs(paths)
        if not inputs:
            fail(f"found no DICOM or picture file in {', '.join(map(str, paths))}")
        failed = analyse_files(inputs, load_model(model), out, spacing_mm)
    except BundleError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename or out}: {error.strerror}")
    typer.echo(f"Wrote {out / FINDINGS}. {RESEARCH_USE}")
    if failed:
        fail(f"{failed} of {len(inputs)} files failed")
