"""Opening every film and its outlines once, so that nothing fails hours into a run."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from kubnode.datasets.case import Case, Label
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.fingerprints import fingerprint
from kubnode.datasets.progress import progress
from kubnode.imaging import tags
from kubnode.imaging.errors import NotJudged, Unreadable
from kubnode.imaging.radiograph import read_film

_MOST_THREADS = 4  # each holds a full-size film and its mask


@dataclass(frozen=True)
class Draft:
    """A case whose shape and fingerprint are still to be found, and its label too unless declared."""

    case: Case
    declared: Label | None


@dataclass(frozen=True)
class _Checked:
    case: Case
    digest: bytes | None  # of the film's pixels
    stone_areas: list[int]


def check_all(drafts: Sequence[Draft], problems: Problems) -> list[Case]:
    cases: list[Case] = []
    first_with: dict[bytes, _Checked] = {}
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        for future in progress([pool.submit(_check, draft) for draft in drafts], "Checking films"):
            if isinstance(checked := future.result(), Problems):
                problems += checked
                continue
            cases.append(checked.case)
            if checked.digest and (clash := _clash(first_with.setdefault(checked.digest, checked), checked)):
                problems.add(checked.case.path, clash)
    finally:
        pool.shutdown(cancel_futures=True)
    return cases


def _check(draft: Draft) -> _Checked | Problems:
    """Problems are returned, since a raised error would keep its film in memory through its traceback."""
    problems = Problems()
    with problems.gathering():
        case, digest = _open_film(draft.case)
        areas = [stone.mask.area for stone in case.stones()]
        label = draft.declared or (Label.STONE if areas else Label.NORMAL)
        if areas and label is not Label.STONE:
            raise DatasetError.at(case.path, f"is declared {label}, but its mask shows a stone")
        if not areas and label is Label.STONE:
            raise DatasetError.at(case.path, "is labelled stone, but its mask shows none")
        return _Checked(replace(case, label=label), digest, areas)
    return problems


def _open_film(case: Case) -> tuple[Case, bytes | None]:
    dataset = case.dataset()
    shape = int(tags.number(dataset, "Rows") or 0), int(tags.number(dataset, "Columns") or 0)
    try:
        film = read_film(dataset)
    except Unreadable as error:
        raise DatasetError.at(case.path, str(error)) from error
    except NotJudged:
        return replace(case, shape=shape), None
    digest = hashlib.sha256(film.pixels[::2].tobytes()).digest()
    return replace(case, shape=shape, fingerprint=fingerprint(film)), digest


def _clash(first: _Checked, copy: _Checked) -> str | None:
    """Copies of a film must not contradict each other, nor end up on both sides of a split."""
    if (first.case.label, first.stone_areas) != (copy.case.label, copy.stone_areas):
        return f"is the same film as {first.case.name}, but is labelled or outlined otherwise; keep one"
    if first.case.group != copy.case.group:
        return f"is the same film as {first.case.name}; keep one, or give them one patient"
    return None
