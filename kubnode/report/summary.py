"""An entry of findings.json."""

from collections.abc import Sequence
from typing import Any

from pydicom import Dataset

from kubnode import findings
from kubnode.dicom import tags
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.findings import Analysis, FilmStone, Stone
from kubnode.report import dictation, text, wording
from kubnode.report.text import rounded


def summarise(
    source: Dataset, uids: Sequence[str], analysis: Analysis, series: CtSeries | None = None
) -> dict[str, Any]:
    """What was analysed and found, without a word about the patient."""
    entry: dict[str, Any] = {
        "modality": tags.term(source, "Modality") or None,
        "series_uid": tags.text(source, "SeriesInstanceUID") or None,
        "source_uids": list(uids),
        **text.as_entry(analysis, series),
        "statement": " ".join(text.statements(analysis)),
    }
    for values, stone in zip(entry["stones"], analysis.stones, strict=True):
        values |= _position(stone, series)
    if extent := analysis.extent:
        entry |= {
            "slices": extent.slices,
            "slice_thickness_mm": rounded(extent.thickness_mm, 3),
            "length_mm": rounded(extent.length_mm, 1),
        }
    if series and findings.was_analysed(analysis):
        entry |= {
            "by_side": None if analysis.score is not None else _by_side(entry["stones"]),
            "burden_mm3": None if analysis.score is not None else rounded(analysis.burden_mm3, 1),
            "score": rounded(analysis.score, 3),
            "key_slices": [
                _slice(series, key.index) | {"score": rounded(key.score, 3)} for key in analysis.key_slices
            ],
        }
    return entry | {"report": dictation.report_text(entry)}


def _position(stone: Stone, series: CtSeries | None) -> dict[str, Any]:
    if isinstance(stone, FilmStone):
        row, column = stone.source_mask.centre
        return {"row": round(row), "column": round(column)}
    assert series
    widest = stone.mask.widest_slice
    row, column = series.source_masks(stone.mask)[widest].centre
    return {
        "row": round(row),
        "column": round(column),
        **_slice(series, widest),
        "position_mm": series.volume.places_mm(stone.mask.indices).mean(axis=0).round(1).tolist(),
    }


def _by_side(stones: Sequence[wording.StoneEntry]) -> dict[str, dict[str, float]]:
    figures = {}
    for side, own in wording.by_side(stones).items():
        volumes = [stone["volume_mm3"] for stone in own if not wording.is_possible(stone)]
        figures[side] = {
            "stones": len(volumes),
            "possible": len(own) - len(volumes),
            "volume_mm3": round(sum(volumes, 0.0), 1),
        }
    return figures


def _slice(series: CtSeries, index: int) -> dict[str, Any]:
    frame = series.frames[index]
    return {"source_uid": frame.uid, "frame": frame.number if frame.enhanced else None, "image": frame.label}
