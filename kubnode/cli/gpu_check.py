"""The work of `kubnode models check-gpu`: each input on the CPU and on the GPU, and how the two differ."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from kubnode.cli.batch import find_inputs, plan_jobs, process_job
from kubnode.findings import Analysis, FilmStone, Stone, was_analysed
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import Result, process_dataset, process_series
from kubnode.pipeline.models import Models

# The two devices add up in another order, which changes the last digits and may move an outline's edge.
SCORE_TOLERANCE = 0.01
SIZE_TOLERANCE_MM = 0.5
MIN_DICE = 0.9

_OF_IMAGE = ("outcome", "reason", "not_assessed", "orientation", "side_basis", "size_basis", "extent")
_OF_STONE = ("side", "site", "level", "certainty", "subsite", "alternative")

Input = tuple[str, Callable[[Models], Result]]  # its name, and what analyses it


@dataclass(frozen=True)
class Check:
    name: str
    on_cpu: Analysis
    cpu_s: float
    gpu_s: float
    differences: list[str]


def phantom_inputs() -> list[Input]:
    return [
        ("KUB phantom", partial(process_dataset, make_phantom(spacing_mm=0.1).dataset())),
        ("CT phantom", partial(process_series, make_ct_phantom().datasets())),
    ]


def file_inputs(paths: Sequence[Path]) -> list[Input]:
    """Grouped as `kubnode analyze` groups them."""
    jobs = plan_jobs(find_inputs(paths))
    return [(str(job.files[0]), partial(process_job, job, spacing_mm=None)) for job in jobs]


def check_inputs(inputs: Sequence[Input], cpu: Models, gpu: Models) -> Iterator[Check]:
    """The first film and the first CT run twice, since a network's first run is slow."""
    warmed_up = set()
    for name, analyse in inputs:
        timed = [_timed(analyse, models) for models in (cpu, gpu)]
        if was_analysed(first := timed[0][0]) and first.is_ct not in warmed_up:
            warmed_up.add(first.is_ct)
            timed = [_timed(analyse, models) for models in (cpu, gpu)]
        (on_cpu, cpu_s), (on_gpu, gpu_s) = timed
        yield Check(name, on_cpu, cpu_s, gpu_s, list(differences(on_cpu, on_gpu)))


def differences(cpu: Analysis, gpu: Analysis) -> Iterator[str]:
    """Stones are paired by their outlines, and have the numbers of their own device's result."""
    yield from _unequal(cpu, gpu, _OF_IMAGE, {"score": SCORE_TOLERANCE})
    if {key.index for key in cpu.key_slices} != {key.index for key in gpu.key_slices}:
        yield "the key slices differ"
    unpaired = list(gpu.stones)
    for stone in cpu.stones:
        other = max(unpaired, key=partial(_dice, stone), default=None)
        if other is None or not (dice := _dice(stone, other)):
            yield f"stone {stone.number} is found only on the CPU"
            continue
        unpaired = [each for each in unpaired if each is not other]
        if dice < MIN_DICE:
            yield f"stone {stone.number}: its two outlines have a Dice overlap of {dice:.2f}"
        tolerances = {"score": SCORE_TOLERANCE, "long_axis_mm": SIZE_TOLERANCE_MM}
        yield from (f"stone {stone.number}: {each}" for each in _unequal(stone, other, _OF_STONE, tolerances))
    yield from (f"stone {stone.number} is found only on the GPU" for stone in unpaired)


def _timed(analyse: Callable[[Models], Result], models: Models) -> tuple[Analysis, float]:
    started = time.perf_counter()
    return analyse(models).analysis, time.perf_counter() - started


def _unequal(cpu: object, gpu: object, exact: Sequence[str], tolerances: dict[str, float]) -> Iterator[str]:
    for name in (*exact, *tolerances):
        first, second = getattr(cpu, name, None), getattr(gpu, name, None)
        if name in tolerances and first is not None and second is not None:
            if not abs(first - second) <= tolerances[name]:  # also for a NaN
                yield f"{name} is {first:.3f} on the CPU and {second:.3f} on the GPU"
        elif first != second:
            yield f"{name} is {first} on the CPU and {second} on the GPU"


def _dice(first: Stone, second: Stone) -> float:
    ours, theirs = _points(first), _points(second)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))


def _points(stone: Stone) -> set[tuple[int, ...]]:
    if isinstance(stone, FilmStone):
        mask = stone.source_mask
        return set(map(tuple, (np.argwhere(mask.pixels) + np.array([mask.top, mask.left])).tolist()))
    return set(map(tuple, stone.mask.indices.tolist()))
