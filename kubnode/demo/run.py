"""The demo, step by step."""

import json
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from kubnode.demo import pacs
from kubnode.demo.node import DemoError, running_node
from kubnode.jobs.tables import JobState
from kubnode.phantom.kub import make_phantom

SPACING_MM = 0.1  # 4240 x 3480 pixels, as a real CR plate has


def run_demo(out: Path, say: Callable[[str], None]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    film, overlay = out / "phantom.dcm", out / "overlay.png"
    phantom = make_phantom(spacing_mm=SPACING_MM)
    phantom.dataset().save_as(film, enforce_file_format=True)
    say(f"Made a phantom of {' x '.join(map(str, phantom.pixels.shape))} pixels. It is no patient. It holds:")
    for stone in phantom.stones:
        say(f"     {_place(stone.side, None, stone.site):<22}{stone.long_axis_mm:5.1f} mm")

    with pacs.running_pacs() as archive, running_node(archive.port, out / "node.log") as node:
        say(f"\nStarted the node on port {node.settings.port} and a stand-in PACS on {archive.port}.")
        started = time.monotonic()
        job = node.analyse(film)
        seconds = time.monotonic() - started
    if job.state is not JobState.DONE or job.summary is None or "sc" not in archive.received:
        raise DemoError(f"the phantom's job ended {job.state}: {job.reason or f'see {node.log}'}")
    kinds = ", ".join(archive.received).upper()
    say(f"Sent the phantom by C-STORE. {seconds:.1f} s later the PACS had its results: {kinds}.")

    for kind, dataset in archive.received.items():
        dataset.save_as(out / f"result-{kind}.dcm", enforce_file_format=True)
    (out / "findings.json").write_text(json.dumps([job.summary], indent=2) + "\n")
    Image.fromarray(archive.received["sc"].pixel_array).save(overlay)
    say("\nThe node reports:")
    for line in _report(job.summary):
        say(line)
    say(f"\nOverlay: {overlay.absolute()}")


def _report(summary: dict[str, Any]) -> list[str]:
    stones = [
        f"  {stone['number']:<3}{_place(stone['side'], stone['level'], stone['site']):<22}"
        f"{stone['long_axis_mm']:5.1f} mm   score {stone['score']:.2f}"
        for stone in summary["stones"]
    ]
    return [*stones, textwrap.fill(summary["statement"], 100, initial_indent="  ", subsequent_indent="  ")]


def _place(*words: str | None) -> str:
    return " ".join(filter(None, words))
