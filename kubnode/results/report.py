"""The structured report: TID 1500, with one measurement group for each stone."""

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from kubnode.findings import Level, Stone
from kubnode.results import codes, wording
from kubnode.results.header import Header
from kubnode.results.origin import DEVICE, MANUFACTURER, result_uid
from kubnode.results.outline import outline

_PROCEDURE = Code("43468-8", "LN", "XR unspecified body region")
_OBSERVER_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
_COMMENT = Code("121106", "DCM", "Comment")
_LONG_AXIS = Code("103339001", "SCT", "Long axis")
_SHORT_AXIS = Code("103340004", "SCT", "Short axis")
# OHIF shows a measurement's code meaning and none of the comments, so the meaning carries the caveat.
_CERTAINTY = Code("111012", "DCM", "Certainty of Finding (model score)")
_MILLIMETRE = Code("mm", "UCUM", "millimeter")
_PERCENT = Code("%", "UCUM", "Percent")
_LEVELS = {
    Level.UPPER: Code("40415009", "SCT", "Proximal"),
    Level.MIDDLE: Code("C25569", "NCIt", "Middle"),
    Level.LOWER: Code("46053002", "SCT", "Distal"),
}


def encode_report(header: Header) -> Dataset:
    source = header.stand_in()
    groups = [_stone_group(header, source, stone) for stone in header.analysis.stones]
    content = sr.MeasurementReport(
        observation_context=_observer(header),
        procedure_reported=_PROCEDURE,
        imaging_measurements=groups or [_negative_group(header, source)],
    )[0]
    content.ContentSequence.append(_evaluations(header))
    return header.finish(sr.ComprehensiveSR([source], content, is_complete=True, **header.arguments("sr")))


def _observer(header: Header) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=result_uid(header.analysis.model.digest, "device"),
        manufacturer_name=MANUFACTURER,
        model_name=DEVICE,
    )
    return sr.ObservationContext(observer_device_context=sr.ObserverContext(_OBSERVER_DEVICE, device))


def _stone_group(
    header: Header, source: Dataset, stone: Stone
) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    name, tracking_uid = header.tracking(stone.number)
    image = sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID)
    level = _LEVELS[stone.level] if stone.level else None
    group = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(tracking_uid, name),
        referenced_region=sr.ImageRegion("POLYLINE", outline(stone.source_mask), image),
        finding_category=codes.ABNORMAL_STRUCTURE,
        finding_type=codes.CALCULUS,
        finding_sites=[sr.FindingSite(codes.SITES[stone.site], codes.laterality(stone), level)],
        algorithm_id=_algorithm(header),
        measurements=[
            *_axes(stone),
            sr.Measurement(_CERTAINTY, round(100 * stone.score, 1), _PERCENT),
        ],
    )
    words = f"{name} {wording.describe_site(stone)}. Size: {wording.describe_size(stone)}."
    group[0].ContentSequence.append(_comment(words))
    return group


def _axes(stone: Stone) -> list[sr.Measurement]:
    caveat = " (at least)" if stone.cut_by_edge else ""
    return [
        sr.Measurement(axis._replace(meaning=axis.meaning + caveat), round(mm, 1), _MILLIMETRE)
        for axis, mm in ((_LONG_AXIS, stone.long_axis_mm), (_SHORT_AXIS, stone.short_axis_mm))
        if mm is not None
    ]


def _negative_group(header: Header, source: Dataset) -> sr.MeasurementsAndQualitativeEvaluations:
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(result_uid(header.key, "image"), "Whole image"),
        algorithm_id=_algorithm(header),
        qualitative_evaluations=[sr.QualitativeEvaluation(_SUMMARY, _WITHOUT_FINDINGS)],
        source_images=[sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)],
    )


def _evaluations(header: Header) -> sr.ContainerContentItem:
    summary = _WITH_FINDINGS if header.analysis.stones else _WITHOUT_FINDINGS
    container = sr.ContainerContentItem(
        _EVALUATIONS, is_content_continuous=False, relationship_type="CONTAINS"
    )
    words = " ".join(wording.statements(header.analysis))
    container.ContentSequence = sr.ContentSequence(
        [sr.CodeContentItem(_SUMMARY, summary, "CONTAINS"), _comment(words)]
    )
    return container


def _algorithm(header: Header) -> sr.AlgorithmIdentification:
    return sr.AlgorithmIdentification(header.analysis.model.name, header.analysis.model.version)


def _comment(words: str) -> sr.TextContentItem:
    return sr.TextContentItem(_COMMENT, words, "CONTAINS")
