"""An entry of findings.json."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from pydicom import Dataset

from kubnode.findings import Analysis, Stone
from kubnode.imaging import tags
from kubnode.results import wording


@dataclass(frozen=True)
class SourceNames:
    """What was analysed, without a word about the patient."""

    modality: str | None
    series_uid: str | None
    source_uids: tuple[str, ...]

    @classmethod
    def of(cls, source: Dataset) -> Self:
        instance = tags.text(source, "SOPInstanceUID")
        return cls(
            tags.term(source, "Modality") or None,
            tags.text(source, "SeriesInstanceUID") or None,
            (instance,) if instance else (),
        )


def summarise(source: SourceNames, analysis: Analysis) -> dict[str, Any]:
    return {
        "modality": source.modality,
        "series_uid": source.series_uid,
        "source_uids": list(source.source_uids),
        "outcome": analysis.outcome.value,
        "reason": analysis.reason,
        "not_assessed": list(analysis.not_assessed),
        "size_basis": analysis.size_basis.value if analysis.size_basis else None,
        "side_basis": analysis.side_basis.value if wording.was_analysed(analysis) else None,
        "stones": [_stone(stone) for stone in analysis.stones],
        "model": asdict(analysis.model),
        "statement": " ".join(wording.statements(analysis)),
    }


def _stone(stone: Stone) -> dict[str, Any]:
    row, column = stone.source_mask.centre
    return {
        "number": stone.number,
        "side": stone.side.value if stone.side else None,
        "site": stone.site.value,
        "level": stone.level.value if stone.level else None,
        "long_axis_mm": _rounded(stone.long_axis_mm, 1),
        "short_axis_mm": _rounded(stone.short_axis_mm, 1),
        "cut_by_edge": bool(stone.cut_by_edge),
        "score": _rounded(stone.score, 3),
        "row": round(row),
        "column": round(column),
    }


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)
