"""The files that `kubnode analyze` reads, and those that it writes."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import typer
from PIL import Image

from kubnode.analysis.model import Model
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.wrap import wrap_image
from kubnode.findings import Analysis, Outcome
from kubnode.imaging.files import is_dicom
from kubnode.pipeline import Result, process, process_dataset, reject
from kubnode.results import wording
from kubnode.service.logs import locate

FINDINGS = "findings.json"

_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_KEY_DIGITS = 12
_OUTPUT_NAME = re.compile(rf".*-[0-9a-f]{{{_KEY_DIGITS}}}\.(overlay\.png|(sc|seg|sr|gsps)\.dcm)")


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Each named file, and the images under each named folder: once each, in a fixed order."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in _images_under(path) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def analyse_files(paths: Sequence[Path], model: Model, out: Path, spacing_mm: float | None) -> int:
    """Write and print the result of each. Returns how many failed."""
    out.mkdir(parents=True, exist_ok=True)
    entries: list[dict[str, Any]] = []
    try:
        for path in paths:
            result = _process(path, model, spacing_mm)
            entries.append({"file": str(path), **result.summary(), "outputs": _save(result, path, out)})
            _print(path, result.analysis)
    finally:  # an interrupted run keeps what it has finished
        _write_findings(entries, out)
    return sum(entry["outcome"] == Outcome.FAILED for entry in entries)


def _print(path: Path, analysis: Analysis) -> None:
    name = "".join(character if character.isprintable() else "?" for character in str(path))
    if analysis.reason:
        typer.echo(f"{name}: {analysis.outcome.capitalize()}. {analysis.reason}")
        return
    typer.echo(f"{name}: {' '.join([wording.headline(analysis), *wording.limits(analysis)])}")
    for stone in analysis.stones:
        size, score = wording.describe_size(stone), wording.describe_score(stone)
        typer.echo(f"  Stone {stone.number} {wording.describe_site(stone)}: size {size}, score {score}")


def _save(result: Result, path: Path, out: Path) -> list[str]:
    # The key tells apart two inputs of one name, in this run or an earlier one.
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', path.stem)[:64].strip('-') or 'image'}-{result.key[:_KEY_DIGITS]}"
    names = []
    for kind, dataset in result.objects.items():
        names.append(f"{stem}.{kind}.dcm")
        dataset.save_as(out / names[-1], enforce_file_format=True)
    if result.overlay is not None:
        names.append(f"{stem}.overlay.png")
        Image.fromarray(result.overlay).save(out / names[-1], compress_level=1)
    return names


def _write_findings(entries: list[dict[str, Any]], out: Path) -> None:
    partial = out / f".{FINDINGS}.partial"
    partial.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8")
    partial.replace(out / FINDINGS)


def _process(path: Path, model: Model, spacing_mm: float | None) -> Result:
    try:
        if not is_picture(path) or _holds_dicom(path):
            return process([path], model)
        return process_dataset(wrap_image(path, spacing_mm), model)
    except DatasetError as error:
        return reject(f"The picture {error.problems[0].cause}.", model)
    except Exception as error:  # noqa: BLE001 - one file must not end the run
        return reject(f"The analysis met an internal error: {locate(error)}.", model)


def _images_under(folder: Path) -> Iterator[Path]:
    """Links to folders are followed, but never round in a circle."""
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from filter(_is_input, (Path(parent, name) for name in sorted(names)))


def _is_input(path: Path) -> bool:
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or _OUTPUT_NAME.fullmatch(path.name):
        return False
    if is_picture(path) or path.suffix.lower() in _DICOM_SUFFIXES:
        return True
    # A file that cannot be opened may be a film, so it is reported and not passed over.
    return path.is_file() and (not os.access(path, os.R_OK) or _holds_dicom(path))


def _holds_dicom(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and is_dicom(path)


def _raise(error: OSError) -> NoReturn:
    raise error
