"""The digest of a job's pixels with no result: all that is needed to tell whether a prior is a correction."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kubnode.dicom.read.ct.series import SeriesFiles
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.film import read_radiograph
from kubnode.dicom.read.scope import check_radiograph, is_ct
from kubnode.dicom.write.key import pixels_digest
from kubnode.pipeline.examination import quietly
from kubnode.pipeline.series import examine_series

if TYPE_CHECKING:
    from kubnode.pipeline.models import Models


@quietly()
def read_pixels_digest(paths: Sequence[Path], models: Models) -> str | None:
    """Equal to the `pixels_digest` of these files' result. None if they give no picture."""
    try:
        if len(paths) == 1 and not is_ct(header := read_file(paths[0], header_only=True)):
            check_radiograph(header)
            return pixels_digest(read_radiograph(read_file(paths[0])).film.pixels)
        parts = SeriesFiles(paths)
        parts.check()
        stacks = [stack for choice in parts.choices for stack in choice.stacks]
        # Of several stacks, only the model can tell which one a result would be about.
        series = parts.read(stacks[0]) if len(stacks) == 1 else examine_series(paths, models.ct).series
    except (Unreadable, OutOfScope):
        return None
    return pixels_digest(series.volume.hu) if series else None
