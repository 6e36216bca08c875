"""The figures' names and the cautions that go with them, worded once for the terminal and the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubnode.evaluation.intervals import Estimate
from kubnode.evaluation.strata import NOT_GIVEN, TARGET_MM

_PIXEL_METRICS = {"sensitivity": "Sensitivity", "precision": "Precision", "f1": "F1 (Dice)", "iou": "IoU"}


@dataclass(frozen=True)
class Figure:
    name: str
    estimate: Estimate
    things: str  # what it rests on, in the plural
    kind: str = "share"  # or "rate", "score" or "mm"

    @property
    def value(self) -> str:
        return self._show(self.estimate["value"]) + (" mm" if self.kind == "mm" else "")

    @property
    def interval(self) -> str:
        low, high = self.estimate["low"], self.estimate["high"]
        return "" if low is None else f"{self._show(low)} to {self._show(high)}"

    @property
    def basis(self) -> str:
        count, of = self.estimate["count"], self.estimate["of"]
        whole = f"{of:,} {self.things.removesuffix('s') if of == 1 else self.things}"
        return whole if count is None else f"{count:,} {'on' if self.kind == 'rate' else 'of'} {whole}"

    def _show(self, value: float | None) -> str:
        return f"{value:.3f}" if self.kind in ("share", "score") else f"{value:.2f}"


def target_names(min_contrast: float | None) -> dict[str, str]:
    names = {"all": "all stones", "from_4_mm": f"{TARGET_MM} mm or more"}
    if min_contrast is not None:
        names["from_4_mm_and_min_contrast"] = f"{TARGET_MM} mm or more, contrast {min_contrast:g} or more"
    return names


def headlines(results: Mapping[str, Any]) -> dict[str, list[Figure]]:
    """By topic. A figure that the dataset cannot give is left out."""
    marks, by_film, outlines, gate = (results[key] for key in ("marks", "by_film", "outlines", "gate"))
    topics = {
        "Stones": [
            *(
                Figure(f"Sensitivity, {name}", results["sensitivity"][key], "stones")
                for key, name in target_names(results["min_contrast"]).items()
            ),
            Figure("Positive predictive value", results["positive_predictive_value"]["all"], "marks"),
            Figure("False marks per film", marks["false_per_film"], "films", "rate"),
        ],
        "Unread films": [
            Figure("Marks per unread film", marks["per_unread_film"], "films", "rate"),
            Figure("Unread films with no mark", marks["unread_films_with_none"], "films"),
        ],
        "Whole films": [
            Figure("Sensitivity: stone films with any mark", by_film["sensitivity"], "films"),
            Figure("Stone films with a mark on a stone", by_film["sensitivity_on_a_stone"], "films"),
            Figure("Specificity: normal films with no mark", by_film["specificity"], "films"),
            Figure("Analysed, of those that should be", gate["analysed"], "films"),
            Figure("Skipped, of those that are no KUB", gate["not_kub_skipped"], "films"),
        ],
        "Outlines of the stones found": [
            Figure("Dice, mean", outlines["mean_dice"], "stones", "score"),
            Figure("Dice, pooled", outlines["pooled_dice"], "stones", "score"),
            Figure("Long axis, median error", outlines["median_long_axis_error_mm"], "stones", "mm"),
            Figure(
                "Long axis, median of marked less labelled",
                outlines["median_long_axis_bias_mm"],
                "stones",
                "mm",
            ),
            Figure("Split into several marks", outlines["split"], "stones"),
        ],
        "Stone pixels, with misses and false marks": [
            Figure(name, results["pixels"]["stone_intervals"][key], "films", "score")
            for key, name in _PIXEL_METRICS.items()
        ],
    }
    given = {topic: [each for each in figures if each.estimate["of"]] for topic, figures in topics.items()}
    return {topic: figures for topic, figures in given.items() if figures}


def cautions(results: Mapping[str, Any]) -> list[str]:
    """What could make the figures read better than they are, or explains why some are missing."""
    films, lines = results["counts"]["films"], []
    if seen := len(results["trained_on"]):
        lines.append(f"The model was trained on {seen} of the {films} films, so these figures flatter it.")
    if unknown := results["films_without_patient"]:
        lines.append(
            f"No patient is given for {unknown} of the {films} films. The intervals take each of those "
            "as independent, and are too narrow if one patient has several."
        )
    if results["patients"] == 1 and films > 1:
        lines.append("Every film has the same patient, so there are no intervals.")
    if unsized := results["sensitivity"]["by_size"].get(NOT_GIVEN):
        lines.append(
            f"No size is known for {unsized['of']} of the {results['counts']['stones']} stones, since their "
            "films have no pixel spacing. They count in no figure that is in millimetres."
        )
    if failed := results["counts"]["failed"]:
        lines.append(f"The analysis failed on {failed} of the {films} films.")
    return lines
