"""The demo, step by step: a film, its follow-up, then a CT series."""

import json
import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from PIL import Image
from pydicom import Dataset

from kubnode.demo import servers
from kubnode.demo.servers import DemoError, DemoNode, running_node
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import THREE_STONES, make_phantom
from kubnode.phantom.stones import StonePlan
from kubnode.report.wording import place_name
from kubnode.store.tables import JobState

SPACING_MM = 0.1  # 4240 x 3480 pixels, as a real CR plate has
FOLLOW_UP_AFTER = timedelta(days=90)
_KIDNEY, _URETER, _BLADDER = THREE_STONES
FOLLOW_UP = (replace(_KIDNEY, long_axis_mm=17), replace(_URETER, along=0.85), _BLADDER)

Say = Callable[[str], None]


def run_demo(out: Path, say: Say) -> None:
    for folder in ("ct", "follow-up"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    with servers.running_pacs() as archive, running_node(archive.port, out / "node.log", priors=True) as node:
        say(f"Started the node on port {node.settings.port} and a stand-in PACS on {archive.port}.")
        _round_trip(_make_film(THREE_STONES, FOLLOW_UP_AFTER, out, say), node, archive, out, say)
        _follow_up(node, archive, out / "follow-up", say)
        _round_trip(_make_series(out / "ct", say), node, archive, out / "ct", say)
    say(f"\nComparison: {(out / 'follow-up' / 'comparison.png').absolute()}")
    say(f"CT overview: {(out / 'ct' / 'overlay.png').absolute()}")
    say(f"Overlay: {(out / 'overlay.png').absolute()}")


def save_series(datasets: Iterable[Dataset], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, dataset in enumerate(datasets, start=1):
        paths.append(folder / f"{number:04}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def _make_film(stones: Sequence[StonePlan], age: timedelta, out: Path, say: Say) -> list[Path]:
    phantom = make_phantom(stones=stones, spacing_mm=SPACING_MM)
    dataset = phantom.dataset()
    dataset.StudyDate = f"{datetime.now().astimezone() - age:%Y%m%d}"
    dataset.save_as(out / "phantom.dcm", enforce_file_format=True)
    say(f"\nMade a KUB phantom of {_size(phantom.pixels.shape)} pixels. It is synthetic, and contains:")
    for stone in phantom.stones:
        say(f"     {_place(stone.side, None, stone.site):<22}{stone.long_axis_mm:5.1f} mm")
    return [out / "phantom.dcm"]


def _make_series(out: Path, say: Say) -> list[Path]:
    phantom = make_ct_phantom()
    say(f"\nMade a CT phantom of {_size(phantom.hu.shape)} voxels. It is synthetic, and contains:")
    for stone in phantom.stones:
        place = _place(stone.side, stone.level, stone.site)
        say(f"     {place:<22}{stone.long_axis_mm:5.1f} mm {stone.volume_mm3:5.0f} mm3 {stone.hu:5.0f} HU")
    say("     The CT model was trained on phantoms like this one, so its result here is no test of accuracy.")
    return save_series(phantom.datasets(), out / "phantom")


def _round_trip(
    files: Sequence[Path], node: DemoNode, archive: servers.DemoPacs, out: Path, say: Say
) -> None:
    archive.received.clear()
    started = time.monotonic()
    node.send(files)
    job = node.settled_job()
    seconds = time.monotonic() - started
    if job.state is not JobState.DONE or job.summary is None or "sc" not in archive.received:
        raise DemoError(f"the phantom's job ended {job.state}: {job.reason or f'see {node.log}'}")
    kinds = ", ".join(
        f"{len(objects)} {kind}".removeprefix("1 ") for kind, objects in archive.received.items()
    )
    say(f"Sent it by C-STORE. {seconds:.1f} s later the PACS had its results: {kinds.upper()}.")
    _save_results(archive.received, out)
    (out / "findings.json").write_text(json.dumps([job.summary], indent=2) + "\n")
    say("The node reports:")
    for line in _report(job.summary):
        say(line)


def _follow_up(node: DemoNode, archive: servers.DemoPacs, out: Path, say: Say) -> None:
    files = _make_film(FOLLOW_UP, timedelta(0), out, say)
    say(f"     It is the same patient {FOLLOW_UP_AFTER.days} days later. One stone grew, and one moved down.")
    archive.received.clear()
    node.send(files)
    node.settled_job()  # the film's own result, which does not wait for the comparison
    job = node.settled_job()
    if job.comparison is None:
        raise DemoError(f"the comparison ended {job.state}: {job.reason or f'see {node.log}'}")
    for kind in ("sc", "sr"):
        archive.received[kind][-1].save_as(out / f"comparison.{kind}.dcm", enforce_file_format=True)
    Image.fromarray(archive.received["sc"][-1].pixel_array).save(out / "comparison.png")
    (out / "comparison.json").write_text(json.dumps(job.comparison, indent=2) + "\n")
    say("Sent it by C-STORE. The node found the earlier film, and added a comparison to the new study:")
    for line in job.comparison["report"].splitlines():
        say(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="  "))


def _save_results(received: dict[str, list[Dataset]], out: Path) -> None:
    """A series has several captures: the overview, then a key image of each stone."""
    for kind, datasets in received.items():
        datasets.sort(key=lambda dataset: int(dataset.InstanceNumber))
        for number, dataset in enumerate(datasets):
            dataset.save_as(
                out / f"result-{kind}{f'-{number}' if number else ''}.dcm", enforce_file_format=True
            )
    Image.fromarray(received["sc"][0].pixel_array).save(out / "overlay.png")


def _report(summary: dict[str, Any]) -> list[str]:
    stones = [
        f"  {stone['number']:<3}{place_name(stone):<26}"
        f"{stone['long_axis_mm']:5.1f} mm "
        + (f"{stone['volume_mm3']:5.0f} mm3 {stone['max_hu']:5.0f} HU " if stone.get("volume_mm3") else "")
        + f"  score {stone['score']:.2f}"
        for stone in summary["stones"]
    ]
    return [*stones, textwrap.fill(summary["statement"], 100, initial_indent="  ", subsequent_indent="  ")]


def _place(*words: str | None) -> str:
    return " ".join(filter(None, words))


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
