"""Pictures of the worst errors. Only the films and series that are shown are read again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubnode.datasets import Case, Label, SeriesCase
from kubnode.evaluation.scoring import FilmScore, Mark, Outline, Truth
from kubnode.evaluation.summary import matches
from kubnode.evaluation.units import Unit
from kubnode.evaluation.views import View, open_pictures, views

MOST_SHOWN = 30  # of each kind
POOR_DICE = 0.7

Shown = Case | SeriesCase


@dataclass
class Card:
    case: Shown
    film: FilmScore
    facts: list[str]
    rank: float  # the highest is shown first
    subject: Truth | Mark | None = None  # without one, the whole film, or a series from the front
    close_up: View | None = None
    whole: View | None = None

    @property
    def slice(self) -> int | None:
        """Of a series, the one that is shown."""
        return self.subject.in_series.widest_slice if self.subject and self.subject.in_series else None

    def outlines(self, of: Sequence[Truth | Mark]) -> list[Outline]:
        """Those that lie in the picture."""
        found = (
            each.in_series.outlines.get(self.slice or 0) if each.in_series else each.outline for each in of
        )
        seen_from_the_front = self.film.unit is Unit.SERIES and self.slice is None
        return [] if seen_from_the_front else [outline for outline in found if outline is not None]


@dataclass(frozen=True)
class Section:
    title: str
    order: str
    total: int
    cards: list[Card]


def make_gallery(cases: Sequence[Shown], scores: Sequence[FilmScore], threshold: float) -> list[Section]:
    sections, many = [], scores[0].unit.plural if scores else ""
    for title, order, find in (
        ("Missed stones", "largest first", _missed),
        ("False marks", "highest score first", _false_marks),
        (f"Marks on unread {many}", "highest score first", _unread_marks),
        (f"{many.capitalize()} with the wrong answer", "furthest from the threshold first", _wrong_answer),
        ("Split or poorly outlined stones", "lowest Dice first", _poor_outlines),
        (f"{many.capitalize()} that should have been analysed", "those with stones first", _not_analysed),
        (f"{many.capitalize()} that should have been skipped", "most marks first", _not_skipped),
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


def _missed(case: Shown, film: FilmScore, at_any_threshold: FilmScore) -> Iterator[Card]:
    for number, stone in enumerate(film.stones):
        if not film.marks_on(number):
            weak = at_any_threshold.marks_on(number)
            unmarked = "no mark" if film.analysed else f"{film.unit} {film.not_analysed}"
            why = f"scored {weak[0].score:.2f}" if weak else unmarked
            yield Card(case, film, [*_facts(stone), why], _size(stone, film), stone)


def _false_marks(case: Shown, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    return (Card(case, film, _facts(mark), mark.score, mark) for mark in film.false_marks)


def _unread_marks(case: Shown, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    marks = film.marks if film.label is Label.UNREAD else ()
    return (Card(case, film, _facts(mark), mark.score, mark) for mark in marks)


def _wrong_answer(case: Shown, film: FilmScore, at_any_threshold: FilmScore) -> Iterator[Card]:
    """Where there are no outlines to judge by."""
    judged = film.analysed and not film.outlined and film.label in (Label.STONE, Label.NORMAL)
    if judged and film.flagged != (film.label is Label.STONE):
        score = at_any_threshold.highest_score
        yield Card(
            case, film, [f"labelled {film.label}", f"score {score:.2f}"], abs(score - film.least_score)
        )


def _poor_outlines(case: Shown, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    for match in matches(film):
        split = [f"{len(match.marks)} marks"] if len(match.marks) > 1 else []
        if split or match.dice < POOR_DICE:
            facts = [*_facts(match.stone), f"Dice {match.dice:.2f}", *split]
            yield Card(case, film, facts, -match.dice, match.stone)


def _not_analysed(case: Shown, film: FilmScore, _: FilmScore) -> Iterator[Card]:
    if not film.analysed and film.label is not Label.NOT_KUB:
        yield Card(case, film, [f"{film.not_analysed}: {film.reason}"], len(film.stones))


def _not_skipped(case: Shown, film: FilmScore, _: FilmScore) -> Iterator[Card]:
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
    if each.in_series:
        facts.append(f"slice {each.in_series.widest_slice + 1} from the head")
    return [fact for fact in facts if fact]


def _illustrate(cards: list[Card]) -> None:
    """The cards are all of one case."""
    if pictures := open_pictures(cards[0].case):
        for card in cards:
            card.close_up, card.whole = views(
                pictures, card.slice, card.subject.outline if card.subject else None
            )
