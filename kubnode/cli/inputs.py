"""The files that `kubnode analyze` reads, and how they make jobs."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from kubnode.datasets.layout import DICOM_SUFFIXES
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.walk import walk
from kubnode.imaging.ct.choose import Choice, choose
from kubnode.imaging.ct.series import Part
from kubnode.imaging.ct.slices import NOT_CT
from kubnode.imaging.errors import Unreadable
from kubnode.imaging.files import is_dicom
from kubnode.pipeline.examination import quietly

KEY_DIGITS = 12  # in the name of an output

_OUTPUT_NAME = re.compile(
    rf".*-[0-9a-f]{{{KEY_DIGITS}}}\.(overlay\.png|(sc|seg|sr|gsps)\.dcm|sc-\d+\.(dcm|png))"
)


@dataclass(frozen=True)
class Job:
    files: tuple[Path, ...]
    choice: Choice | None = None  # for CT in DICOM
    parts: tuple[Part, ...] = ()  # its files, so that no header is parsed again


@quietly()
def plan_jobs(paths: Sequence[Path]) -> list[Job]:
    """One for each file, but for CT those that the node would make. In the order of their first files."""
    jobs = []
    studies: dict[tuple[str, ...], dict[Path, Part]] = defaultdict(dict)
    for path in paths:
        with suppress(Unreadable):  # its job will say why
            if holds_dicom(path) and (part := Part.of(path)).instance.objection != NOT_CT:
                studies[part.owner][path] = part
                continue
        jobs.append(Job((path,)))
    for study in studies.values():
        for choice in choose(part.instance for part in study.values()):
            keys = set(choice.keys)
            parts = {path: part for path, part in study.items() if part.instance.key in keys}
            jobs.append(Job(tuple(parts), choice, tuple(parts.values())))
    order = {path: at for at, path in enumerate(paths)}
    return sorted(jobs, key=lambda job: order[job.files[0]])


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Each named file, and the images under each named folder: once each, in a fixed order."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in filter(_is_input, walk(path, _raise)) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _is_input(path: Path) -> bool:
    if _OUTPUT_NAME.fullmatch(path.name):
        return False
    if is_picture(path) or is_nifti(path) or path.suffix.lower() in DICOM_SUFFIXES:
        return True
    # A file that cannot be opened may be a film, so it is reported and not passed over.
    return path.is_file() and (not os.access(path, os.R_OK) or holds_dicom(path))


def holds_dicom(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and is_dicom(path)


def _raise(error: OSError) -> NoReturn:
    raise error
