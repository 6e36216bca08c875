"""An entry of findings.json."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydicom import Dataset

from kubnode import findings
from kubnode.dicom import tags
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.findings import Analysis, CtStone, FilmStone, Stone
from kubnode.report import text


def summarise(
    source: Dataset, uids: Sequence[str], analysis: Analysis, series: CtSeries | None = None
) -> dict[str, Any]:
    """What was analysed and found, without a word about the patient."""
    entry: dict[str, Any] = {
        "modality": tags.term(source, "Modality") or None,
        "series_uid": tags.text(source, "SeriesInstanceUID") or None,
        "source_uids": list(uids),
        "outcome": analysis.outcome.value,
        "reason": analysis.reason,
        "not_assessed": list(analysis.not_assessed),
        "size_basis": analysis.size_basis.value if analysis.size_basis else None,
        "size_objection": analysis.size_objection,
        "side_basis": analysis.side_basis.value if findings.was_analysed(analysis) else None,
        "stones": [_film_stone(stone) for stone in analysis.film_stones],
        "model": asdict(analysis.model),
        "statement": " ".join(text.statements(analysis)),
    }
    if extent := analysis.extent:
        entry |= {
            "slices": extent.slices,
            "slice_thickness_mm": _rounded(extent.thickness_mm, 3),
            "length_mm": _rounded(extent.length_mm, 1),
        }
    if series and findings.was_analysed(analysis):
        entry |= {
            "stones": [_ct_stone(stone, series) for stone in analysis.ct_stones],
            "burden_mm3": None if analysis.score is not None else _rounded(analysis.burden_mm3, 1),
            "score": _rounded(analysis.score, 3),
            "key_slices": [
                _slice(series, key.index) | {"score": _rounded(key.score, 3)} for key in analysis.key_slices
            ],
        }
    return entry


def _stone(stone: Stone, row: float, column: float) -> dict[str, Any]:
    return {
        "number": stone.number,
        "side": stone.side.value if stone.side else None,
        "site": stone.site.value,
        "level": stone.level.value if stone.level else None,
        "long_axis_mm": _rounded(stone.long_axis_mm, 1),
        "cut_by_edge": bool(stone.cut_by_edge),
        "score": _rounded(stone.score, 3),
        "row": round(row),
        "column": round(column),
    }


def _film_stone(stone: FilmStone) -> dict[str, Any]:
    return _stone(stone, *stone.source_mask.centre) | {"short_axis_mm": _rounded(stone.short_axis_mm, 1)}


def _ct_stone(stone: CtStone, series: CtSeries) -> dict[str, Any]:
    widest = stone.mask.widest_slice
    return {
        **_stone(stone, *series.source_masks(stone.mask)[widest].centre),
        **_slice(series, widest),
        "volume_mm3": _rounded(stone.volume_mm3, 1),
        "mean_hu": round(float(stone.mean_hu)),
        "max_hu": round(float(stone.max_hu)),
        "position_mm": series.volume.places_mm(stone.mask.indices).mean(axis=0).round(1).tolist(),
    }


def _slice(series: CtSeries, index: int) -> dict[str, Any]:
    frame = series.frames[index]
    return {"source_uid": frame.uid, "frame": frame.number if frame.enhanced else None, "image": frame.label}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)
