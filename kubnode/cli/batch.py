"""The work of `kubnode analyze`: grouping its files into jobs, running each, and writing its results."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer
from PIL import Image

from kubnode.datasets.errors import DatasetError
from kubnode.datasets.layout import DICOM_SUFFIXES, walk
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.wrap import wrap_image, wrap_nifti
from kubnode.dicom.memory import OUT_OF_MEMORY, is_lack_of_memory, raise_if_lack_of_memory
from kubnode.dicom.read.ct.choose import Choice, choose
from kubnode.dicom.read.ct.series import InstanceFile
from kubnode.dicom.read.ct.slices import NOT_CT
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import is_dicom
from kubnode.dicom.read.header import HeaderReader
from kubnode.findings import Analysis, Outcome
from kubnode.inference.bundle import BundleError
from kubnode.pipeline import Result, abandon, process, process_dataset, process_series, reject, skip
from kubnode.pipeline.models import Models
from kubnode.pipeline.result import no_dicom_warnings
from kubnode.report import text, wording
from kubnode.report.dictation import conclusions
from kubnode.service.logs import locate

KEY_DIGITS = 12  # in the name of an output

_OUTPUT_NAME = re.compile(
    rf".*-[0-9a-f]{{{KEY_DIGITS}}}\.(overlay\.png|(sc|seg|sr|gsps)\.dcm|sc-\d+\.(dcm|png))"
)

FINDINGS = "findings.json"


@dataclass(frozen=True)
class InputJob:
    files: tuple[Path, ...]
    choice: Choice | None = None  # for CT in DICOM
    headers: tuple[InstanceFile, ...] = ()  # its files, so that no header is parsed again


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Each named file, and the images under each named folder: once each, in a fixed order."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in filter(_is_input, walk(path, _raise)) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


@no_dicom_warnings()
def plan_jobs(paths: Sequence[Path]) -> list[InputJob]:
    """One for each file, but for CT those that the node would make. In the order of their first files."""
    jobs, reader = [], HeaderReader()
    studies: dict[tuple[str, ...], dict[Path, InstanceFile]] = defaultdict(dict)
    for path in paths:
        with suppress(Unreadable):  # its job will say why
            if holds_dicom(path) and (header := InstanceFile.of(path, reader)).instance.skip_reason != NOT_CT:
                studies[header.owner][path] = header
                continue
        jobs.append(InputJob((path,)))
    for study in studies.values():
        for choice in choose(header.instance for header in study.values()):
            keys = set(choice.keys)
            headers = {path: header for path, header in study.items() if header.instance.key in keys}
            jobs.append(InputJob(tuple(headers), choice, tuple(headers.values())))
    order = {path: at for at, path in enumerate(paths)}
    return sorted(jobs, key=lambda job: order[job.files[0]])


def analyse_jobs(jobs: Sequence[InputJob], models: Models, out: Path, spacing_mm: float | None) -> int:
    """Write and print the result of each. Returns how many failed."""
    out.mkdir(parents=True, exist_ok=True)
    entries: list[dict[str, Any]] = []
    try:
        for job in jobs:
            result, outputs = _run_job(job, models, spacing_mm, out)
            files = list(map(str, job.files))
            entries.append({"file": files[0], "files": files, **result.summary(), "outputs": outputs})
            _print(job, result.analysis)
            del result  # it holds the pixels
    finally:  # an interrupted run keeps what it has finished
        _write_findings(entries, out)
    return sum(entry["outcome"] == Outcome.FAILED for entry in entries)


def _run_job(job: InputJob, models: Models, spacing_mm: float | None, out: Path) -> tuple[Result, list[str]]:
    """Its result and the names of its files. Where memory is short, as much as there is room for."""
    reason = f"The analysis {OUT_OF_MEMORY}."
    for step in partial(process_job, job, models, spacing_mm), partial(abandon, job.files, models, reason):
        try:
            return _save(step(), job, out)
        except Exception as error:
            if not is_lack_of_memory(error):
                raise
    return reject(reason, models), []


def process_job(job: InputJob, models: Models, spacing_mm: float | None) -> Result:
    path = job.files[0]
    try:
        if job.choice and job.choice.reason:
            return skip(job.headers, models, job.choice.reason, ["sc"] if job.choice.announce else [])
        if job.choice:
            return process_series(
                job.headers, models, chosen=[stack.to_record() for stack in job.choice.stacks]
            )
        if is_nifti(path) and not holds_dicom(path):
            return process_series(wrap_nifti(path), models)
        if is_picture(path) and not holds_dicom(path):
            return process_dataset(wrap_image(path, spacing_mm), models)
        return process(job.files, models)
    except DatasetError as error:
        raise_if_lack_of_memory(error)
        return reject(f"The {'volume' if is_nifti(path) else 'picture'} {error.problems[0].cause}.", models)
    except BundleError:
        raise
    except Exception as error:  # noqa: BLE001 - one file must not end the run
        raise_if_lack_of_memory(error)
        return reject(f"The analysis met an internal error: {locate(error)}.", models)


def _print(job: InputJob, analysis: Analysis) -> None:
    name = "".join(character if character.isprintable() else "?" for character in str(job.files[0]))
    name += f" and {len(job.files) - 1} more" if len(job.files) > 1 else ""
    if analysis.reason:
        typer.echo(f"{name}: {analysis.outcome.capitalize()}. {analysis.reason}")
        return
    said = [text.headline(analysis), *text.burden(analysis), *text.limits(analysis)]
    said += [analysis.size_objection] if analysis.size_objection and analysis.stones else []
    typer.echo(f"{name}: {' '.join(said)}")
    for stone in analysis.stones:
        size, score = text.describe_measures(stone), text.describe_score(stone)
        line = f"  {text.stone_name(stone)} {text.describe_site(stone)}: size {size}, score {score}"
        typer.echo(". ".join([line, *text.describe_alternative(stone)]))
    entry = text.as_entry(analysis)
    for line in wording.describe_sides(entry):
        typer.echo(f"  {line}")
    if impression := conclusions(entry):  # with no stone, the first line is the Impression
        typer.echo(f"  Impression: {' '.join(impression)}")


def _save(result: Result, job: InputJob, out: Path) -> tuple[Result, list[str]]:
    source = job.files[0].stem if len(job.files) == 1 else job.files[0].absolute().parent.name
    # The key tells apart two inputs of one name, in this run or an earlier one.
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', source)[:64].strip('-') or 'image'}-{result.key[:KEY_DIGITS]}"
    pictures = {} if result.overlay is None else {"overlay": result.overlay}
    for name, dataset in result.objects.items():
        dataset.save_as(out / f"{stem}.{name}.dcm", enforce_file_format=True)
        if name.startswith("sc-"):
            pictures[name] = dataset.pixel_array
    for name, picture in pictures.items():
        Image.fromarray(picture).save(out / f"{stem}.{name}.png", compress_level=1)
    names = [*(f"{name}.dcm" for name in result.objects), *(f"{name}.png" for name in pictures)]
    return result, [f"{stem}.{name}" for name in names]


def _write_findings(entries: list[dict[str, Any]], out: Path) -> None:
    unfinished = out / f".{FINDINGS}.partial"
    unfinished.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8")
    unfinished.replace(out / FINDINGS)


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
