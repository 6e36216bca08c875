"""The report: one HTML file that loads nothing and runs no script."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kubnode.evaluation import scoring
from kubnode.evaluation.changes import case_change, changes
from kubnode.evaluation.gallery import GallerySection
from kubnode.evaluation.headlines import Headline, cautions, headlines, target_names
from kubnode.evaluation.scoring import CaseUnit
from kubnode.evaluation.summary import NOT_GIVEN
from kubnode.report.text import RESEARCH_USE

_TABLED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

WIDTH, HEIGHT = 400, 260  # of the plotting area

Point = Mapping[str, float | None]

_MIN_MARKS, _MAX_MARKS = 0.5, 4  # per case, at the axis's end, unless the threshold in use makes more


def render_report(results: Mapping[str, Any], gallery: Sequence[GallerySection]) -> str:
    threshold, points = results["model"]["threshold"], results["froc"]
    unit = CaseUnit(results["unit"])
    curves = {f"sensitivity_{key}": name for key, name in target_names(results["min_contrast"]).items()}
    axes = {
        "false_marks_per_film": f"False positives per {unit}",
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
        changes=changes(results["against"], unit) if results["against"] else [],
        case_change=case_change,
        sensitivity=_strata(results["sensitivity"], "stones"),
        predictive_value=_strata(results["positive_predictive_value"], "marks"),
        curves=curves,
        axes=axes,
        charts=[froc_chart(points, key, list(curves), threshold) for key in axes if curves],
        points=[point for point in points if point["threshold"] in (*_TABLED_THRESHOLDS, threshold)],
        gallery=gallery,
        plot_size=(WIDTH, HEIGHT),
        matching=scoring,
        research_use=RESEARCH_USE,
    )


def _strata(figures: Mapping[str, Any], things: str) -> dict[str, list[Headline]]:
    """A table for each grouping that the dataset can give."""
    return {
        key.replace("_", " ").capitalize(): [Headline(name, each, things) for name, each in strata.items()]
        for key, strata in figures.items()
        if key.startswith("by_") and strata.keys() - {NOT_GIVEN}
    }


@dataclass(frozen=True)
class Curve:
    key: str
    line: str  # as SVG's points attribute
    band: str
    operating: tuple[float, float]


@dataclass(frozen=True)
class Chart:
    x_key: str
    ticks: list[tuple[float, float]]  # each with its place
    curves: list[Curve]


def froc_chart(points: Sequence[Point], x_key: str, y_keys: Sequence[str], threshold: float) -> Chart:
    """`points` run from the lowest threshold up, and one of them is at `threshold`."""
    operating = next(point for point in points if point["threshold"] == threshold)
    furthest = max(min(points[0][x_key] or 0, _MAX_MARKS), operating[x_key] or 0, _MIN_MARKS)
    reach = 2.0 ** math.ceil(math.log2(furthest))

    def place(point: Point, y_key: str) -> tuple[float, float]:
        return round(WIDTH * (point[x_key] or 0) / reach, 1), round(HEIGHT * (1 - (point[y_key] or 0)), 1)

    def trace(along: Sequence[Point], y_key: str) -> str:
        return " ".join("{},{}".format(*place(point, y_key)) for point in along if point[y_key] is not None)

    curves = [
        Curve(
            key,
            line=trace(points, key),
            band=f"{trace(points, f'{key}_low')} {trace(points[::-1], f'{key}_high')}",
            operating=place(operating, key),
        )
        for key in y_keys
    ]
    steps = 5 if reach <= 1 else 4
    return Chart(x_key, [(reach * step / steps, WIDTH * step / steps) for step in range(steps + 1)], curves)
