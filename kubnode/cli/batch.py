"""The jobs of `kubnode analyze`: running each, printing its result and writing its files."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import typer
from PIL import Image

from kubnode.analysis.bundle import BundleError
from kubnode.analysis.model import Models
from kubnode.cli.inputs import KEY_DIGITS, Job, holds_dicom
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.nifti import is_nifti
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.wrap import wrap_image, wrap_nifti
from kubnode.findings import Analysis, Outcome
from kubnode.imaging.memory import OUT_OF_MEMORY, is_lack_of_memory, raise_if_lack_of_memory
from kubnode.pipeline import Result, abandon, process, process_dataset, process_series, reject, skip
from kubnode.results import wording
from kubnode.service.logs import locate

FINDINGS = "findings.json"


def analyse_jobs(jobs: Sequence[Job], models: Models, out: Path, spacing_mm: float | None) -> int:
    """Write and print the result of each. Returns how many failed."""
    out.mkdir(parents=True, exist_ok=True)
    entries: list[dict[str, Any]] = []
    try:
        for job in jobs:
            result, outputs = _finish(job, models, spacing_mm, out)
            files = list(map(str, job.files))
            entries.append({"file": files[0], "files": files, **result.summary(), "outputs": outputs})
            _print(job, result.analysis)
    finally:  # an interrupted run keeps what it has finished
        _write_findings(entries, out)
    return sum(entry["outcome"] == Outcome.FAILED for entry in entries)


def _finish(job: Job, models: Models, spacing_mm: float | None, out: Path) -> tuple[Result, list[str]]:
    """Its result and the names of its files. Where memory is short, as much as there is room for."""
    reason = f"The analysis {OUT_OF_MEMORY}."
    for step in partial(_process, job, models, spacing_mm), partial(abandon, job.files, models, reason):
        try:
            return _saved(step(), job, out)
        except Exception as error:
            if not is_lack_of_memory(error):
                raise
    return reject(reason, models), []


def _process(job: Job, models: Models, spacing_mm: float | None) -> Result:
    path = job.files[0]
    try:
        if job.choice and job.choice.reason:
            return skip(job.parts, models, job.choice.reason, ["sc"] if job.choice.announce else [])
        if job.choice:
            return process_series(job.parts, models)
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


def _print(job: Job, analysis: Analysis) -> None:
    name = "".join(character if character.isprintable() else "?" for character in str(job.files[0]))
    name += f" and {len(job.files) - 1} more" if len(job.files) > 1 else ""
    if analysis.reason:
        typer.echo(f"{name}: {analysis.outcome.capitalize()}. {analysis.reason}")
        return
    said = [wording.headline(analysis), *wording.burden(analysis), *wording.limits(analysis)]
    said += [analysis.size_objection] if analysis.size_objection and analysis.stones else []
    typer.echo(f"{name}: {' '.join(said)}")
    for stone in analysis.stones:
        size, score = wording.describe_measures(stone), wording.describe_score(stone)
        typer.echo(f"  Stone {stone.number} {wording.describe_site(stone)}: size {size}, score {score}")


def _saved(result: Result, job: Job, out: Path) -> tuple[Result, list[str]]:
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
