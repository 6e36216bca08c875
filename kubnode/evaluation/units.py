"""What a dataset is counted in. The code, and the keys of evaluation.json, call each of them a film."""

from enum import StrEnum


class Unit(StrEnum):
    FILM = "film"
    SLICE = "slice"
    SERIES = "series"

    @property
    def plural(self) -> str:
        return "series" if self is Unit.SERIES else f"{self}s"

    @property
    def to_skip(self) -> str:
        """What those with the label not_kub are."""
        return "no KUB" if self is Unit.FILM else "to be skipped"
