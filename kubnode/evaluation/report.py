"""The report: one HTML file that loads nothing and runs no script."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kubnode.evaluation import chart, scoring
from kubnode.evaluation.gallery import Section
from kubnode.evaluation.headlines import Figure, cautions, headlines, target_names
from kubnode.evaluation.strata import NOT_GIVEN
from kubnode.evaluation.units import Unit
from kubnode.results.wording import RESEARCH_USE

_TABLED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def render_report(results: Mapping[str, Any], gallery: Sequence[Section]) -> str:
    threshold, points = results["model"]["threshold"], results["froc"]
    unit = Unit(results["unit"])
    curves = {f"sensitivity_{key}": name for key, name in target_names(results["min_contrast"]).items()}
    axes = {
        "false_marks_per_film": f"False marks per {unit}",
        "marks_per_unread_film": f"Marks per unread {unit}",
    }
    if points[0]["sensitivity_all"] is None and points[0]["sensitivity_by_film"] is not None:
        curves = {"sensitivity_by_film": f"whole {unit.plural}"}
        axes = {"normal_films_flagged": f"Share of normal {unit.plural} flagged"}
    curves = {key: name for key, name in curves.items() if points[0][key] is not None}
    axes = {key: name for key, name in axes.items() if points[0][key] is not None}
    templates = Environment(
        loader=PackageLoader("kubnode.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        results=results,
        unit=unit,
        cautions=cautions(results),
        headlines=headlines(results),
        sensitivity=_strata(results["sensitivity"], "stones"),
        predictive_value=_strata(results["positive_predictive_value"], "marks"),
        curves=curves,
        axes=axes,
        charts=[chart.froc_chart(points, key, list(curves), threshold) for key in axes if curves],
        points=[point for point in points if point["threshold"] in (*_TABLED_THRESHOLDS, threshold)],
        gallery=gallery,
        plot=chart,
        matching=scoring,
        research_use=RESEARCH_USE,
    )


def _strata(figures: Mapping[str, Any], things: str) -> dict[str, list[Figure]]:
    """A table for each grouping that the dataset can give."""
    return {
        key.replace("_", " ").capitalize(): [Figure(name, each, things) for name, each in strata.items()]
        for key, strata in figures.items()
        if key.startswith("by_") and strata.keys() - {NOT_GIVEN}
    }
