"""A comparison of two models in words, written once for the terminal and the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubnode.evaluation.headlines import Headline
from kubnode.evaluation.scoring import CaseUnit
from kubnode.evaluation.statistics import Estimate

TOO_FEW = "too few labels to tell"
NARROW = 0.1  # an interval within this of 0 rules out a difference that matters
MAX_LISTED = 10


@dataclass(frozen=True)
class FigureChange:
    name: str
    before: Headline
    after: Headline
    estimate: Estimate  # after minus before

    @property
    def difference(self) -> str:
        value, low, high = (self.estimate["value"], self.estimate["low"], self.estimate["high"])
        places = 2 if self.after.kind == "rate" else 3
        return f"{value:+.{places}f}" + ("" if low is None else f" ({low:+.{places}f} to {high:+.{places}f})")

    @property
    def verdict(self) -> str:
        low, high = self.estimate["low"], self.estimate["high"]
        if low is None or high is None:
            return TOO_FEW
        if low > 0 or high < 0:
            return "better" if (low > 0) == (self.after.kind != "rate") else "worse"
        return "about the same" if max(-low, high) <= NARROW else TOO_FEW


def changes(compared: Mapping[str, Any], unit: CaseUnit) -> list[FigureChange]:
    """A figure that the dataset cannot give is left out."""
    many = unit.plural
    rows = (
        ("sensitivity", "Sensitivity", "stones", "share"),
        ("false_marks_per_film", f"False positives per {unit}", many, "rate"),
        ("positive_predictive_value", "Positive predictive value", "marks", "share"),
        ("sensitivity_by_film", f"Stone {many} flagged", many, "share"),
        ("specificity_by_film", f"Normal {many} not flagged", many, "share"),
    )
    return [
        FigureChange(
            name,
            Headline(name, figure["before"], things, kind),
            Headline(name, figure["after"], things, kind),
            figure["difference"],
        )
        for key, name, things, kind in rows
        if (figure := compared["figures"][key])["difference"]["value"] is not None
    ]


def case_change(case: Mapping[str, Any]) -> str:
    """How the second model differs from the first on one case."""
    before, after = case["before"], case["after"]
    facts = []
    if before["analysed"] != after["analysed"]:
        facts.append("now analysed" if after["analysed"] else "no longer analysed")
    if before["false_marks"] is None or after["false_marks"] is None:
        if before["flagged"] != after["flagged"]:
            facts.append("now flagged" if after["flagged"] else "no longer flagged")
        return "; ".join(facts)
    stones = list(zip(before["found"], after["found"], strict=True))
    for count, what in (
        (stones.count((True, False)), "now missed"),
        (stones.count((False, True)), "now found"),
    ):
        if count:
            facts.append(f"{count} stone{'s' * (count > 1)} {what}")
    if before["false_marks"] != after["false_marks"]:
        facts.append(f"false positives from {before['false_marks']} to {after['false_marks']}")
    return "; ".join(facts)


def change_lines(compared: Mapping[str, Any], unit: CaseUnit, before: str, after: str) -> list[str]:
    """The figures as a table, then the first of the cases that differ."""

    def cell(figure: Headline) -> str:
        count, of = figure.estimate["count"], figure.estimate["of"]
        return f"{figure.value} ({count:,}/{of:,})"

    rows = [
        ("", before, after, "Difference", ""),
        *(
            (one.name, cell(one.before), cell(one.after), one.difference, one.verdict)
            for one in changes(compared, unit)
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    cases = compared["films"]
    lines.append(f"{unit.plural.capitalize()} that differ: {len(cases)}.")
    if compared["figures"]["sensitivity"]["after"]["of"]:
        lines[-1] += f" Stones now found: {compared['stones_gained']}. Now missed: {compared['stones_lost']}."
    lines += [f"  {case['file']}: {case_change(case)}" for case in cases[:MAX_LISTED]]
    return lines + [f"  and {len(cases) - MAX_LISTED} more"] * (len(cases) > MAX_LISTED)
