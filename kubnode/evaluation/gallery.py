"""Pictures of the worst errors. Only the films that are shown are read again."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets import Case, Label
from kubnode.evaluation.scoring import FilmScore, Mark, Outline, Truth
from kubnode.evaluation.summary import matches
from kubnode.findings import Film
from kubnode.imaging.errors import NotJudged, Unreadable
from kubnode.imaging.radiograph import read_radiograph

MOST_SHOWN = 30  # of each kind
POOR_DICE = 0.7

_CLOSE_UP_PX = 240
_THUMBNAIL_PX = 96
_LEAST_VIEW = 1 / 7  # of the film's longer side, about 60 mm


@dataclass(frozen=True)
class View:
    """A box on the film, and its picture as a data URI."""

    left: int
    top: int
    width: int
    height: int
    uri: str


@dataclass
class Card:
    case: Case
    film: FilmScore
    facts: list[str]
    rank: float  # the highest is shown first
    subject: Outline | None = None  # without one, the whole film is shown
    close_up: View | None = None
    whole: View | None = None


@dataclass(frozen=True)
class Section:
    title: str
    order: str
    total: int
    cards: list[Card]


def make_gallery(cases: Sequence[Case], scores: Sequence[FilmScore], threshold: float) -> list[Section]:
    sections = []
    for title, order, find in (
        ("Missed stones", "largest first", _missed),
        ("False marks", "highest score first", _false_marks),
        ("Marks on unread films", "highest score first", _unread_marks),
        ("Split or poorly outlined stones", "lowest Dice first", _poor_outlines),
        ("Films that should have been analysed", "those with stones first", _not_analysed),
        ("Films that should have been skipped", "most marks first", _not_skipped),
    ):
        pairs = zip(cases, scores, strict=True)
        cards = [card for case, score in pairs for card in find(case, score.at(threshold), score)]
        if cards:
            cards.sort(key=lambda card: -card.rank)
            sections.append(Section(title, order, len(cards), cards[:MOST_SHOWN]))
    by_film = defaultdict(list)
    for section in sections:
        for card in section.cards:
            by_film[card.case.path].append(card)
    for cards in by_film.values():
        _illustrate(cards)
    return sections


def _missed(case: Case, film: FilmScore, at_any_threshold: FilmScore) -> Iterator[Card]:
    for number, stone in enumerate(film.stones):
        if not film.marks_on(number):
            weak = at_any_threshold.marks_on(number)
            unmarked = "no mark" if film.analysed else f"film {film.not_analysed}"
            why = f"scored {weak[0].score:.2f}" if weak else unmarked
            yield Card(case, film, [*_facts(stone), why], _size(stone, film), stone.outline)


def _false_marks(case: Case, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    return (Card(case, film, _facts(mark), mark.score, mark.outline) for mark in film.false_marks)


def _unread_marks(case: Case, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    marks = film.marks if film.label is Label.UNREAD else ()
    return (Card(case, film, _facts(mark), mark.score, mark.outline) for mark in marks)


def _poor_outlines(case: Case, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    for match in matches(film):
        split = [f"{len(match.marks)} marks"] if len(match.marks) > 1 else []
        if split or match.dice < POOR_DICE:
            facts = [*_facts(match.stone), f"Dice {match.dice:.2f}", *split]
            yield Card(case, film, facts, -match.dice, match.stone.outline)


def _not_analysed(case: Case, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    if not film.analysed and film.label is not Label.NOT_KUB:
        yield Card(case, film, [f"{film.not_analysed}: {film.reason}"], len(film.stones))


def _not_skipped(case: Case, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    if film.analysed and film.label is Label.NOT_KUB:
        yield Card(case, film, [f"analysed; marks: {len(film.marks)}"], len(film.marks))


def _size(stone: Truth, film: FilmScore) -> float:
    """Without millimetres, a share of the film, which ranks it after those that have them."""
    return stone.long_axis_mm or stone.area / film.area


def _facts(each: Truth | Mark) -> list[str]:
    facts = [None if each.long_axis_mm is None else f"{each.long_axis_mm:.1f} mm", each.site]
    if isinstance(each, Mark):
        facts.append(f"score {each.score:.2f}")
    else:
        facts += [each.shape, None if each.contrast is None else f"contrast {each.contrast:.1f}"]
    return [fact for fact in facts if fact]


def _illustrate(cards: list[Card]) -> None:
    """The cards are all of one film."""
    try:
        film = read_radiograph(cards[0].case.dataset()).film
    except (Unreadable, NotJudged):
        return
    rows, columns = film.shape
    for card in cards:
        if card.subject is None:
            card.close_up = _view(film, 0, 0, columns, rows, _CLOSE_UP_PX)
            continue
        low, high = card.subject.min(axis=0), card.subject.max(axis=0)
        side = min(rows, columns, round(max(_LEAST_VIEW * max(rows, columns), 1.6 * max(high - low))))
        left, top = np.clip((low + high - side) // 2, 0, (columns - side, rows - side)).tolist()
        card.close_up = _view(film, left, top, side, side, _CLOSE_UP_PX)
        card.whole = _view(film, 0, 0, columns, rows, _THUMBNAIL_PX)


def _view(film: Film, left: int, top: int, width: int, height: int, most_px: int) -> View:
    scale = min(1, most_px / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = cv2.resize(
        film.pixels[top : top + height, left : left + width], size, interpolation=cv2.INTER_AREA
    )
    jpeg = cv2.imencode(".jpg", _windowed(small), [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return View(
        left, top, width, height, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
    )


def _windowed(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    low, high = np.percentile(pixels, (0.5, 99.9))
    return np.asarray(np.interp(pixels, (low, max(high, low + 1)), (10, 245)), np.uint8)
