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


def check_all(drafts: Sequence[Draft], problems: Problems) -> list[Case]:
    cases: list[Case] = []
    first_with: dict[bytes, Case] = {}
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        for future in progress([pool.submit(_check, draft) for draft in drafts], "Checking films"):
            with problems.gathering():
                case, digest = future.result()
                cases.append(case)
                if digest:
                    _check_copies(first_with.setdefault(digest, case), case)
    finally:
        pool.shutdown(cancel_futures=True)
    return cases


def _check(draft: Draft) -> tuple[Case, bytes | None]:
    case, digest = _open_film(draft.case)
    has_stones = bool(case.stones())
    if draft.declared is None:
        return replace(case, label=Label.STONE if has_stones else Label.NORMAL), digest
    if has_stones and draft.declared is not Label.STONE:
        raise DatasetError.at(case.path, f"is declared {draft.declared}, but its mask shows a stone")
    if not has_stones and draft.declared is Label.STONE:
        raise DatasetError.at(case.path, "is labelled stone, but its mask shows none")
    return replace(case, label=draft.declared), digest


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


def _check_copies(first: Case, copy: Case) -> None:
    """One film under two patients could end up on both sides of a split."""
    if first.label is not copy.label:
        raise DatasetError.at(
            copy.path, f"is {copy.label}, but the same film as {first.name}, which is {first.label}"
        )
    if first.group != copy.group:
        raise DatasetError.at(
            copy.path, f"is the same film as {first.name}; keep one, or give them one patient"
        )
