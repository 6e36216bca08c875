"""The figures' names and the cautions that go with them, worded once for the terminal and the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubnode.evaluation.scoring import CaseUnit
from kubnode.evaluation.statistics import Estimate
from kubnode.evaluation.summary import NOT_GIVEN, TARGET_MM

_PIXEL_METRICS = {"sensitivity": "Sensitivity", "precision": "Precision", "f1": "F1 (Dice)", "iou": "IoU"}


@dataclass(frozen=True)
class Headline:
    name: str
    estimate: Estimate
    things: str  # what it rests on, in the plural
    kind: str = "share"  # or "rate", "score", "mm" or "percent"

    @property
    def value(self) -> str:
        return self._show(self.estimate["value"]) + {"mm": " mm", "percent": "%"}.get(self.kind, "")

    @property
    def interval(self) -> str:
        low, high = self.estimate["low"], self.estimate["high"]
        return "" if low is None else f"{self._show(low)} to {self._show(high)}"

    @property
    def basis(self) -> str:
        count, of = self.estimate["count"], self.estimate["of"]
        one = self.things if self.things == CaseUnit.SERIES else self.things.removesuffix("s")
        whole = f"{of:,} {one if of == 1 else self.things}"
        return whole if count is None else f"{count:,} {'on' if self.kind == 'rate' else 'of'} {whole}"

    def _show(self, value: float | None) -> str:
        if self.kind == "percent":
            return f"{100 * (value or 0):.1f}"
        return f"{value:.3f}" if self.kind in ("share", "score") else f"{value:.2f}"


def target_names(min_contrast: float | None) -> dict[str, str]:
    names = {"all": "all stones", "from_4_mm": f"{TARGET_MM} mm or more"}
    if min_contrast is not None:
        names["from_4_mm_and_min_contrast"] = f"{TARGET_MM} mm or more, contrast {min_contrast:g} or more"
    return names


def headlines(results: Mapping[str, Any]) -> dict[str, list[Headline]]:
    """By topic. A figure that the dataset cannot give is left out."""
    unit = CaseUnit(results["unit"])
    marks, many = results["marks"], unit.plural
    apart = [
        Headline(f"False positives per {label} {unit}", marks[f"false_per_{label}_film"], many, "rate")
        for label in ("stone", "normal")
    ]
    topics = {
        "Stones": [
            *_sensitivities(results["sensitivity"], results["min_contrast"]),
            Headline("Staghorns marked as one stone", results["staghorns_as_one_stone"], "staghorns"),
            Headline("Positive predictive value", results["positive_predictive_value"]["all"], "marks"),
            Headline(f"False positives per {unit}", marks["false_per_film"], many, "rate"),
            *(apart if unit is not CaseUnit.FILM and all(each.estimate["of"] for each in apart) else ()),
        ],
        f"Unread {many}": [
            Headline(f"Marks per unread {unit}", marks["per_unread_film"], many, "rate"),
            Headline(f"Unread {many} with no mark", marks["unread_films_with_none"], many),
        ],
        "Probable marks alone": _probable(results, unit),
        f"Whole {many}": _whole(results, unit),
        "Outlines of the stones found": _outlines(results["outlines"]),
        f"Stone {'voxels' if unit is CaseUnit.SERIES else 'pixels'}, with misses and false positives": [
            Headline(name, results["pixels"]["stone_intervals"][key], many, "score")
            for key, name in _PIXEL_METRICS.items()
        ],
        f"Model-labelled {many}, which no person has checked": _model_labelled(
            results.get("model_labelled"), unit
        ),
    }
    given = {topic: [each for each in figures if each.estimate["of"]] for topic, figures in topics.items()}
    return {topic: figures for topic, figures in given.items() if figures}


def _sensitivities(
    figures: Mapping[str, Estimate], min_contrast: float | None, of: str = ""
) -> list[Headline]:
    return [
        Headline(f"Sensitivity{of}, {name}", figures[key], "stones")
        for key, name in target_names(min_contrast).items()
    ]


def _model_labelled(figures: Mapping[str, Any] | None, unit: CaseUnit) -> list[Headline]:
    if figures is None:
        return []
    many, by_case = unit.plural, figures["by_film"]
    return [
        Headline("Stones marked", figures["sensitivity"]["all"], "stones"),
        Headline(f"Other marks per {unit}", figures["marks"]["false_per_film"], many, "rate"),
        Headline(f"Stone {many} flagged", by_case["sensitivity"], many),
        Headline(f"Normal {many} not flagged", by_case["specificity"], many),
    ]


def _probable(results: Mapping[str, Any], unit: CaseUnit) -> list[Headline]:
    """Nothing for a model with one level, or for slices, whose marks have no level."""
    two_levels = results["model"]["probable_threshold"] or results["counts"]["possible_marks"]
    if not two_levels or unit is CaseUnit.SLICE:
        return []
    figures, many = results["probable"], unit.plural
    marks = figures["marks"]
    return [
        *_sensitivities(figures["sensitivity"], results["min_contrast"], " of probable marks"),
        Headline(f"Probable false positives per {unit}", marks["false_per_film"], many, "rate"),
        Headline(f"Probable marks per unread {unit}", marks["per_unread_film"], many, "rate"),
        Headline(f"Unread {many} with no probable mark", marks["unread_films_with_none"], many),
        Headline(f"Normal {many} with no probable mark", figures["by_film"]["specificity"], many),
    ]


def _whole(results: Mapping[str, Any], unit: CaseUnit) -> list[Headline]:
    by_case, gate, many = results["by_film"], results["gate"], unit.plural
    mark = "key slice" if results["classifier"] else "mark"
    figures = [
        Headline(f"Sensitivity: stone {many} with any {mark}", by_case["sensitivity"], many),
        Headline(f"Stone {many} with a mark on a stone", by_case["sensitivity_on_a_stone"], many),
        Headline(f"Specificity: normal {many} with no {mark}", by_case["specificity"], many),
    ]
    if unit is CaseUnit.SERIES:  # with sensitivity, the CT paper's five
        figures += [
            Headline("Accuracy", by_case["accuracy"], many),
            Headline("Precision", by_case["precision"], many),
            Headline("F1", by_case["f1"], many, "score"),
            Headline("Area under the ROC curve", by_case["auc"], many, "score"),
        ]
    if unit is not CaseUnit.SLICE:  # a slice is never skipped
        figures += [
            Headline("Analysed, of those that should be", gate["analysed"], many),
            Headline(f"Skipped, of those that are {unit.to_skip}", gate["not_kub_skipped"], many),
        ]
    return figures


def _outlines(outlines: Mapping[str, Estimate]) -> list[Headline]:
    return [
        Headline(name, outlines[key], "stones", kind)
        for name, key, kind in (
            ("Dice, mean", "mean_dice", "score"),
            ("Dice, pooled", "pooled_dice", "score"),
            ("Long axis, median error", "median_long_axis_error_mm", "mm"),
            ("Long axis, median bias (marked - labelled)", "median_long_axis_bias_mm", "mm"),
            ("Volume, median error", "median_volume_error", "percent"),
            ("Volume, median bias (marked - labelled)", "median_volume_bias", "percent"),
            ("Correct site", "right_site", "share"),
            ("Split into several marks", "split", "share"),
        )
    ]


def cautions(results: Mapping[str, Any]) -> list[str]:
    """What could make the figures read better than they are, or explains why some are missing."""
    unit, counts, lines = CaseUnit(results["unit"]), results["counts"], []
    cases = f"{counts['films']} {unit.plural}"
    if unit is CaseUnit.SLICE:
        lines.append(
            "These are per-slice figures, in an assumed window. A stone counts once on each slice that "
            "shows it, and they do not say how the model does on a whole series."
        )
    if seen := len(results["trained_on"]):
        lines.append(f"The model was trained on {seen} of the {cases}, so these figures are too optimistic.")
    if (against := results["against"]) and (seen := len(against["trained_on"])):
        lines.append(f"The other model was trained on {seen} of the {cases}, which flatters it.")
    if left_out := results["for_training"]:
        lines.append(
            f"{unit.plural.capitalize()} left out, because they were chosen for training: {left_out}."
        )
    if apart := results["model_labelled"]:
        lines.append(f"Model-labelled {unit.plural}, which are counted apart: {apart['counts']['films']}.")
    if unknown := results["films_without_patient"]:
        lines.append(
            f"No patient is given for {unknown} of the {cases}. The intervals take each of those "
            "as independent, and are too narrow if one patient has several."
        )
    if results["patients"] == 1 and counts["films"] > 1:
        lines.append(f"Every {unit} has the same patient, so there are no intervals.")
    if placed := counts["boxes_and_points"]:
        lines.append(
            f"{placed} of the {counts['stones']} stones are boxes or points. "
            "They count in no figure of outlines or pixels."
        )
    if unsized := results["sensitivity"]["by_size"].get(NOT_GIVEN):
        why = (
            "they have no outline or no pixel spacing"
            if placed
            else f"their {unit.plural} have no pixel spacing"
        )
        lines.append(
            f"No size is known for {unsized['of']} of the {counts['stones']} stones, since {why}. "
            "They count in no figure that is in millimetres."
        )
    if (without_outlines := counts["without_outlines"]) and not results["classifier"]:
        lines.append(
            f"{without_outlines} of the {cases} have the label stone and no outlines. "
            f"They count only as whole {unit.plural}, where a false positive counts as a detection."
        )
    if failed := counts["failed"]:
        lines.append(f"The analysis failed on {failed} of the {cases}.")
    return lines
