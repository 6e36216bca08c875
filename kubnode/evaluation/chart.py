"""Where the FROC's lines and ticks fall on the page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 400, 260  # of the plotting area

Point = Mapping[str, float | None]

_FEWEST_MARKS, _MOST_MARKS = 0.5, 4  # on a film, at the axis's end, unless the threshold in use makes more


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
    furthest = max(min(points[0][x_key] or 0, _MOST_MARKS), operating[x_key] or 0, _FEWEST_MARKS)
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
