"""Pictures of the worst errors. Only the cases that are shown are opened again."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets import Case, Label, SeriesCase, SliceCase
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.film import read_radiograph
from kubnode.evaluation.scoring import CaseScore, CaseUnit, Mark, Outline, ReferenceStone
from kubnode.evaluation.summary import matches
from kubnode.findings import Volume

_CLOSE_UP_PX = 240
_THUMBNAIL_PX = 96
_WINDOW_HU = (-200, 500)

MAX_SHOWN = 30  # of each kind
POOR_DICE = 0.7


@dataclass(frozen=True)
class GalleryPicture:
    """A box on the image, and its picture as a data URI."""

    left: int
    top: int
    width: int
    height: int
    uri: str


@dataclass
class Card:
    case: Case | SeriesCase
    score: CaseScore
    facts: list[str]
    rank: float  # the highest is shown first
    subject: ReferenceStone | Mark | None = None  # without one, the whole image, or a series from the front
    close_up: GalleryPicture | None = None
    whole: GalleryPicture | None = None

    @property
    def slice(self) -> int | None:
        """Of a series, the one that is shown."""
        return self.subject.in_series.widest_slice if self.subject and self.subject.in_series else None

    def outlines(self, of: Sequence[ReferenceStone | Mark]) -> list[Outline]:
        """Those that lie in the picture."""
        found = (
            each.in_series.outlines.get(self.slice or 0) if each.in_series else each.outline for each in of
        )
        seen_from_the_front = self.score.unit is CaseUnit.SERIES and self.slice is None
        return [] if seen_from_the_front else [outline for outline in found if outline is not None]


@dataclass(frozen=True)
class GallerySection:
    title: str
    order: str
    total: int
    cards: list[Card]


def make_gallery(
    cases: Sequence[Case | SeriesCase],
    scores: Sequence[CaseScore],
    threshold: float,
    others: Sequence[CaseScore] = (),
) -> list[GallerySection]:
    """`others` are the scores of a model to compare with, at its threshold."""
    sections, many = [], scores[0].unit.plural if scores else ""
    by_name = {other.name: other for other in others if other.has_reference}
    for title, order, find in (
        ("Stones that only the other model finds", "largest first", partial(_lost, by_name)),
        ("Stones that only this model finds", "largest first", partial(_gained, by_name)),
        ("False positives of this model alone", "highest score first", partial(_added, by_name)),
        ("False positives of the other model alone", "highest score first", partial(_removed, by_name)),
        ("Missed stones", "largest first", _missed),
        ("False positives", "highest score first", _false_positives),
        (f"Marks on unread {many}", "highest score first", _unread_marks),
        (f"{many.capitalize()} with the wrong answer", "furthest from the threshold first", _misclassified),
        ("Split or poorly outlined stones", "lowest Dice first", _poor_outlines),
        (f"{many.capitalize()} that should have been analysed", "those with stones first", _not_analysed),
        (f"{many.capitalize()} that should have been skipped", "most marks first", _not_skipped),
    ):
        pairs = zip(cases, scores, strict=True)
        cards = [card for case, score in pairs for card in find(case, score.at(threshold), score)]
        if cards:
            cards.sort(key=lambda card: -card.rank)
            sections.append(GallerySection(title, order, len(cards), cards[:MAX_SHOWN]))
    by_case = defaultdict(list)
    for section in sections:
        for card in section.cards:
            by_case[card.case.path].append(card)
    for cards in by_case.values():
        _illustrate(cards)
    return sections


_Others = Mapping[str, CaseScore]


def _lost(others: _Others, case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    return _found_by_one(case, others.get(score.name), score)


def _gained(others: _Others, case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    return _found_by_one(case, score, others.get(score.name))


def _added(others: _Others, case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    return _false_by_one(case, score, others.get(score.name))


def _removed(others: _Others, case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    return _false_by_one(case, others.get(score.name), score)


def _found_by_one(case: Case | SeriesCase, one: CaseScore | None, other: CaseScore | None) -> Iterator[Card]:
    if one and other and one.has_reference and other.has_reference:
        for number, stone in enumerate(one.stones):
            if one.marks_on(number) and not other.marks_on(number):
                yield Card(case, one, _facts(stone), _size(stone, one), stone)


def _false_by_one(case: Case | SeriesCase, one: CaseScore | None, other: CaseScore | None) -> Iterator[Card]:
    if one and other and other.has_reference:
        for mark in one.false_positives:
            if not any(_boxes_meet(mark, its) for its in other.marks):
                yield Card(case, one, _facts(mark), mark.score, mark)


def _boxes_meet(one: Mark, other: Mark) -> bool:
    if (
        one.in_series
        and other.in_series
        and one.in_series.outlines.keys().isdisjoint(other.in_series.outlines)
    ):
        return False
    starts = np.maximum(one.outline.min(axis=0), other.outline.min(axis=0))
    return bool((starts <= np.minimum(one.outline.max(axis=0), other.outline.max(axis=0))).all())


def _missed(case: Case | SeriesCase, score: CaseScore, at_any_threshold: CaseScore) -> Iterator[Card]:
    for number, stone in enumerate(score.stones):
        if not score.marks_on(number):
            weak = at_any_threshold.marks_on(number)
            unmarked = "no mark" if score.analysed else f"{score.unit} {score.not_analysed}"
            why = f"scored {weak[0].score:.2f}" if weak else unmarked
            yield Card(case, score, [*_facts(stone), why], _size(stone, score), stone)


def _false_positives(case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    return (Card(case, score, _facts(mark), mark.score, mark) for mark in score.false_positives)


def _unread_marks(case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    marks = score.marks if score.label is Label.UNREAD else ()
    return (Card(case, score, _facts(mark), mark.score, mark) for mark in marks)


def _misclassified(case: Case | SeriesCase, score: CaseScore, at_any_threshold: CaseScore) -> Iterator[Card]:
    """Where there are no outlines to judge by."""
    judged = score.analysed and not score.outlined and score.label in (Label.STONE, Label.NORMAL)
    if judged and score.flagged != (score.label is Label.STONE):
        highest = at_any_threshold.highest_score
        yield Card(
            case, score, [f"labelled {score.label}", f"score {highest:.2f}"], abs(highest - score.threshold)
        )


def _poor_outlines(case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    for match in matches(score):
        split = [f"{len(match.marks)} marks"] if len(match.marks) > 1 else []
        if match.stone.outlined and (split or match.dice < POOR_DICE):
            facts = [*_facts(match.stone), f"Dice {match.dice:.2f}", *split]
            yield Card(case, score, facts, -match.dice, match.stone)


def _not_analysed(case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    if not score.analysed and score.label is not Label.NOT_KUB:
        yield Card(case, score, [f"{score.not_analysed}: {score.reason}"], len(score.stones))


def _not_skipped(case: Case | SeriesCase, score: CaseScore, _: CaseScore) -> Iterator[Card]:
    if score.analysed and score.label is Label.NOT_KUB:
        yield Card(case, score, [f"analysed; marks: {len(score.marks)}"], len(score.marks))


def _size(stone: ReferenceStone, score: CaseScore) -> float:
    """Without millimetres, a share of the image, which ranks it after those that have them."""
    return stone.long_axis_mm or stone.area / score.area


def _facts(each: ReferenceStone | Mark) -> list[str]:
    facts = [None if each.long_axis_mm is None else f"{each.long_axis_mm:.1f} mm", each.site]
    if isinstance(each, Mark):
        facts.append(f"score {each.score:.2f}")
    else:
        facts += [each.shape, None if each.contrast is None else f"contrast {each.contrast:.1f}"]
    if each.in_series:
        facts.append(f"slice {each.in_series.widest_slice + 1} from the head")
    return [fact for fact in facts if fact]


def _illustrate(cards: list[Card]) -> None:
    """The cards are all of one case."""
    if images := _open_images(cards[0].case):
        for card in cards:
            card.close_up, card.whole = _views(
                images, card.slice, card.subject.outline if card.subject else None
            )


@dataclass(frozen=True)
class GalleryImages:
    """The pixels of one case, and how to show them."""

    image: Callable[[int | None], NDArray[Any]]  # given a slice, if it is a series
    min_view: float  # of the image's longer side
    window: tuple[int, int] | None = None  # without one, each view gets its own


def _open_images(case: Case | SeriesCase) -> GalleryImages | None:
    try:
        if isinstance(case, SeriesCase):
            volume = case.volume()
            return GalleryImages(
                lambda at: _frontal_projection(volume) if at is None else volume.hu[at], 1 / 4, _WINDOW_HU
            )
        if isinstance(case, SliceCase):
            return GalleryImages(lambda _: case.pixels(), 1 / 4, (0, 255))
        film = read_radiograph(case.dataset()).film
        return GalleryImages(lambda _: film.pixels, 1 / 7)  # about 60 mm
    except (Unreadable, OutOfScope):
        return None


def _views(
    images: GalleryImages, at: int | None, subject: Outline | None
) -> tuple[GalleryPicture, GalleryPicture | None]:
    """A close-up and a thumbnail; without a subject, the whole image alone."""
    image, window = images.image(at), images.window
    rows, columns = image.shape
    if subject is None:
        return _view(image, window, 0, 0, columns, rows, _CLOSE_UP_PX), None
    low, high = subject.min(axis=0), subject.max(axis=0)
    side = min(rows, columns, round(max(images.min_view * max(rows, columns), 1.6 * max(high - low))))
    left, top = np.clip((low + high - side) // 2, 0, (columns - side, rows - side)).tolist()
    close_up = _view(image, window, left, top, side, side, _CLOSE_UP_PX)
    return close_up, _view(image, window, 0, 0, columns, rows, _THUMBNAIL_PX)


def _frontal_projection(volume: Volume) -> NDArray[Any]:
    """The highest value along each ray, halved so that bone fits the window."""
    height = max(round(volume.slabs_mm.sum() / volume.spacing_mm[1]), 1)
    return np.asarray(cv2.resize(volume.hu.max(axis=1) // 2, (volume.hu.shape[2], height)))


def _view(
    image: NDArray[Any],
    window: tuple[int, int] | None,
    left: int,
    top: int,
    width: int,
    height: int,
    max_px: int,
) -> GalleryPicture:
    scale = min(1, max_px / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = cv2.resize(image[top : top + height, left : left + width], size, interpolation=cv2.INTER_AREA)
    low, high = window or np.percentile(small, (0.5, 99.9))
    grey = np.interp(small, (low, max(high, low + 1)), (10, 245)).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return GalleryPicture(
        left, top, width, height, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
    )
