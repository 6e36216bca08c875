"""Opening every case and its outlines once, so that nothing fails hours into a run."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from rich.console import Console
from rich.progress import track

from kubnode.datasets.case import AnyCase, Case, Label
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.fingerprints import fingerprint
from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import read_film

Flat = TypeVar("Flat", bound=Case)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Draft(Generic[AnyCase]):
    """A case whose shape and fingerprint are still to be found, and its label too unless declared."""

    case: AnyCase
    declared: Label | None


@dataclass(frozen=True)
class Checked(Generic[AnyCase]):
    case: AnyCase
    digest: bytes | None  # of its pixels
    stone_sizes: list[int]


def check_all(
    drafts: Sequence[Draft[AnyCase]],
    open_case: Callable[[Draft[AnyCase]], Checked[AnyCase]],
    problems: Problems,
    noun: str = "film",
    at_once: int = 4,  # each holds a full-size film and its mask
) -> list[AnyCase]:
    def check(draft: Draft[AnyCase]) -> Checked[AnyCase] | Problems:
        """Problems are returned, since a raised error would keep the pixels alive in its traceback."""
        found = Problems()
        with found.gathering():
            return open_case(draft)
        return found

    cases: list[AnyCase] = []
    first_with: dict[bytes, Checked[AnyCase]] = {}
    pool = ThreadPoolExecutor(min(at_once, os.cpu_count() or 1))
    try:
        for future in progress([pool.submit(check, draft) for draft in drafts], f"Checking each {noun}"):
            if isinstance(checked := future.result(), Problems):
                problems += checked
                continue
            cases.append(checked.case)
            if checked.digest:
                first = first_with.setdefault(checked.digest, checked)
                if clash := _clash(first, checked):
                    problems.add(checked.case.path, f"is the same {noun} as {first.case.name}{clash}")
    finally:
        pool.shutdown(cancel_futures=True)
    return cases


def open_film(draft: Draft[Flat]) -> Checked[Flat]:
    dataset = draft.case.dataset()
    shape = int(tags.number(dataset, "Rows") or 0), int(tags.number(dataset, "Columns") or 0)
    case, digest = replace(draft.case, shape=shape), None
    try:
        film = read_film(dataset)
    except Unreadable as error:
        raise DatasetError.at(case.path, str(error)) from error
    except OutOfScope:
        pass
    else:
        case = replace(case, fingerprint=fingerprint(film))
        digest = hashlib.sha256(film.pixels[::2].tobytes()).digest()
    areas = [stone.mask.area for stone in case.stones()]
    return Checked(replace(case, label=settled_label(draft, areas)), digest, areas)


def settled_label(draft: Draft[AnyCase], stone_sizes: list[int]) -> Label:
    label = draft.declared or (Label.STONE if stone_sizes else Label.NORMAL)
    if stone_sizes and label is not Label.STONE:
        raise DatasetError.at(draft.case.path, f"is declared {label}, but its mask shows a stone")
    if draft.case.outlines and not stone_sizes and label is Label.STONE:
        raise DatasetError.at(draft.case.path, "is labelled stone, but its mask shows none")
    return label


def _clash(first: Checked[AnyCase], copy: Checked[AnyCase]) -> str | None:
    """Copies must not contradict each other, nor end up on both sides of a split."""
    if (first.case.label, first.stone_sizes) != (copy.case.label, copy.stone_sizes):
        return ", but is labelled or outlined otherwise; keep one"
    if first.case.group != copy.case.group:
        return "; keep one, or give them one patient"
    return None


def progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Shown on a terminal only, so that logs and pipes stay clean."""
    console = Console(stderr=True)
    return track(items, description, console=console, transient=True) if console.is_terminal else items
