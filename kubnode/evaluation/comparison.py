"""Two models on the same cases: each figure before and after, with a paired interval by patient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubnode.datasets import Label
from kubnode.evaluation.scoring import CaseScore
from kubnode.evaluation.statistics import Estimate, paired_difference, paired_ratio_difference, rate, share


@dataclass(frozen=True)
class Tally:
    """What one model made of one case, at its threshold."""

    name: str
    group: str
    label: Label
    analysed: bool
    flagged: bool
    found: tuple[bool, ...]  # for each stone
    true_marks: int
    false_marks: int | None  # None where it is not known which marks are false

    @classmethod
    def of(cls, case: CaseScore) -> Tally:
        return cls(
            case.name,
            case.group,
            case.label,
            case.analysed,
            case.flagged,
            tuple(bool(case.marks_on(number)) for number in range(len(case.stones))),
            len(case.true_positives),
            len(case.false_positives) if case.has_reference else None,
        )

    def entry(self) -> dict[str, Any]:
        return {
            "analysed": self.analysed,
            "flagged": self.flagged,
            "found": list(self.found),
            "false_marks": self.false_marks,
        }


class Pair(NamedTuple):
    before: Tally
    after: Tally

    @property
    def located(self) -> bool:
        """Both models' marks can be told true or false."""
        return self.before.false_marks is not None and self.after.false_marks is not None

    @property
    def analysed(self) -> bool:
        return self.before.analysed and self.after.analysed

    @property
    def stones(self) -> list[tuple[bool, bool]]:
        """Whether each was found, before and after."""
        return list(zip(self.before.found, self.after.found, strict=True)) if self.located else []

    @property
    def differs(self) -> bool:
        keys = ("analysed", "flagged", *(("found", "false_marks") if self.located else ()))
        return any(getattr(self.before, key) != getattr(self.after, key) for key in keys)


def compare(pairs: Sequence[Pair]) -> dict[str, Any]:
    """The key `against` of evaluation.json. The cases that lost most stones come first."""
    read = [pair for pair in pairs if pair.analysed and pair.located]
    with_stones = [pair for pair in pairs if pair.after.label is Label.STONE]
    normal = [pair for pair in pairs if pair.after.label is Label.NORMAL and pair.analysed]
    stones = [(pair.after.group, *found) for pair in pairs for found in pair.stones]
    differing = sorted(
        (pair for pair in pairs if pair.differs),
        key=lambda pair: (-pair.stones.count((True, False)), -pair.stones.count((False, True))),
    )
    return {
        "figures": {
            "sensitivity": _paired(share, stones),
            "false_marks_per_film": _paired(rate, _of(read, lambda case: case.false_marks)),
            "positive_predictive_value": _predictive_value(read if stones or not with_stones else []),
            "sensitivity_by_film": _paired(share, _of(with_stones, lambda case: case.flagged)),
            "specificity_by_film": _paired(share, _of(normal, lambda case: not case.flagged)),
        },
        "stones_gained": sum(after > before for _, before, after in stones),
        "stones_lost": sum(after < before for _, before, after in stones),
        "films": [
            {"file": after.name, "label": after.label, "before": before.entry(), "after": after.entry()}
            for before, after in differing
        ],
    }


def _of(pairs: Iterable[Pair], count: Callable[[Tally], Any]) -> list[tuple[str, Any, Any]]:
    return [(after.group, count(before), count(after)) for before, after in pairs]


def _paired(figure: Callable[[Any], Estimate], trials: Sequence[tuple[str, Any, Any]]) -> dict[str, Estimate]:
    return {
        "before": figure((group, before) for group, before, _ in trials),
        "after": figure((group, after) for group, _, after in trials),
        "difference": paired_difference(
            [(group, after - before) for group, before, after in trials], of_shares=figure is share
        ),
    }


def _predictive_value(pairs: Sequence[Pair]) -> dict[str, Estimate]:
    def marks(case: Tally) -> list[bool]:
        return [True] * case.true_marks + [False] * (case.false_marks or 0)

    before, after = (
        [(pair[side].group, true) for pair in pairs for true in marks(pair[side])] for side in (0, 1)
    )
    return {
        "before": share(before),
        "after": share(after),
        "difference": paired_ratio_difference(before, after),
    }
