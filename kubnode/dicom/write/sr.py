"""The structured report: TID 1500, with one measurement group for each stone."""

from collections.abc import Sequence
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.ct.slices import Frame
from kubnode.dicom.write import codes
from kubnode.dicom.write.header import Header
from kubnode.dicom.write.origin import DEVICE, MANUFACTURER, result_uid
from kubnode.dicom.write.references import evidence, hierarchy, instance_references, outline, predecessors
from kubnode.findings import Analysis, CtStone, FilmStone, Level, Outcome, Stone
from kubnode.report import text
from kubnode.report.dictation import Report

Outlined = tuple[Any, list[sr.Measurement], dict[str, Any]]  # a group's template, measurements and region

_RADIOGRAPHY = Code("36550-2", "LN", "XR Abdomen Single view")
_CT = Code("41806-1", "LN", "CT Abdomen")
_OBSERVER_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_DERIVED = Code("126011", "DCM", "Derived Imaging Measurements")
_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
_COMMENT = Code("121106", "DCM", "Comment")
_FINDINGS = Code("121070", "DCM", "Findings")
_IMPRESSION = Code("121073", "DCM", "Impression")
# For concepts that DICOM's context groups lack.
LOCAL = "99KUBNODE"
_AXIAL = Code("AXIAL", LOCAL, "Largest axial diameter")
_CRANIOCAUDAL = Code("CRANIOCAUDAL", LOCAL, "Craniocaudal size")
_SKIN_TO_STONE = Code("SKIN_TO_STONE", LOCAL, "Skin-to-stone distance")
_SUBSITE = Code("SUBSITE", LOCAL, "Subsite")
_CERTAINTY_LEVEL = Code("CERTAINTY", LOCAL, "Certainty level")
_SIDE_COUNT = Code("SIDE_COUNT", LOCAL, "Number of probable stones on this side")
_SIDE_VOLUME = Code("SIDE_VOLUME", LOCAL, "Volume of probable stones on this side")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_NO_UNIT = Code("1", "UCUM", "no units")
_LONG_AXIS = Code("103339001", "SCT", "Long axis")
_SHORT_AXIS = Code("103340004", "SCT", "Short axis")
_VOLUME = Code("118565006", "SCT", "Volume")
_MEAN_ATTENUATION = Code("112181", "DCM", "Mean Attenuation Coefficient")
_MAXIMUM_ATTENUATION = Code("112180", "DCM", "Maximum Attenuation Coefficient")
_TOTAL = Code("255619001", "SCT", "Total")
# OHIF shows a measurement's code meaning and none of the comments, so the meaning carries the caveat.
_CERTAINTY = Code("111012", "DCM", "Certainty of Finding (model score)")
_MILLIMETRE = Code("mm", "UCUM", "millimeter")
_CUBIC_MILLIMETRE = Code("mm3", "UCUM", "cubic millimeter")
_HOUNSFIELD = Code("[hnsf'U]", "UCUM", "Hounsfield unit")
_PERCENT = Code("%", "UCUM", "Percent")
_LEVELS = {
    Level.UPPER: Code("40415009", "SCT", "Proximal"),
    Level.MIDDLE: Code("C25569", "NCIt", "Middle"),
    Level.LOWER: Code("46053002", "SCT", "Distal"),
}


def encode_report(header: Header) -> Dataset:
    source, analysis, series = header.stand_in(), header.analysis, header.series
    groups = [stone_group(header, stone, header.tracking(stone)) for stone in analysis.stones]
    totals = [_burden(analysis)] if analysis.probable_ct_stones else []
    report = build_report(header, groups, evidence(header, source), text.report(analysis, series), totals)
    if series:
        report.pop("PertinentOtherEvidenceSequence", None)
        report.CurrentRequestedProcedureEvidenceSequence = [
            hierarchy(source.StudyInstanceUID, source.SeriesInstanceUID, instance_references(series))
        ]
    return header.finish(report)


def build_report(
    header: Header,
    groups: Sequence[Any],
    images: Sequence[Dataset],
    words: Report,
    totals: Sequence[sr.ContentItem] = (),
) -> Dataset:
    """All but the identity, which `Header.finish` writes."""
    source = header.stand_in()
    content = sr.MeasurementReport(
        observation_context=_observer(header),
        procedure_reported=_CT if header.series else _RADIOGRAPHY,
        imaging_measurements=groups or [_whole_group(header, source)],
    )[0]
    content.ContentSequence.extend([*totals, _evaluations(header, words)])
    # highdicom would copy the whole tree and search it three times, which takes longer than building it.
    root = sr.ContainerContentItem(content.name)
    root.ContentSequence = content.ContentSequence[:1]
    report = sr.ComprehensiveSR(images, root, is_complete=True, **header.arguments("sr"))
    report.update(content)
    if groups:
        scheme = Dataset()
        scheme.CodingSchemeDesignator, scheme.CodingSchemeResponsibleOrganization = LOCAL, MANUFACTURER
        report.CodingSchemeIdentificationSequence = [scheme]
    if replaced := predecessors(header, source.StudyInstanceUID):
        report.PredecessorDocumentsSequence = replaced
    return report


def _observer(header: Header) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=result_uid(header.analysis.model.digest, "device"),
        manufacturer_name=MANUFACTURER,
        model_name=DEVICE,
    )
    return sr.ObservationContext(observer_device_context=sr.ObserverContext(_OBSERVER_DEVICE, device))


def _on_film(source: Dataset, stone: FilmStone) -> Outlined:
    image = sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID)
    axes = [(_LONG_AXIS, stone.long_axis_mm), (_SHORT_AXIS, stone.short_axis_mm)]
    return (
        sr.PlanarROIMeasurementsAndQualitativeEvaluations,
        [_size(axis, mm, _MILLIMETRE, stone.cut_by_edge) for axis, mm in axes if mm is not None],
        {"referenced_region": sr.ImageRegion("POLYLINE", outline(stone.source_mask), image)},
    )


def _on_ct(series: CtSeries, stone: CtStone) -> Outlined:
    masks, widest = series.source_masks(stone.mask), stone.mask.widest_slice
    # A viewer that shows one outline takes the first.
    regions = [
        sr.ImageRegion("POLYLINE", outline(masks[at]), sr.SourceImageForRegion(*_names(series.frames[at])))
        for at in sorted(masks, key=lambda at: at != widest)
    ]
    extents = [(_AXIAL, stone.axial_mm), (_CRANIOCAUDAL, stone.craniocaudal_mm)]
    measurements = [
        _size(_LONG_AXIS, stone.long_axis_mm, _MILLIMETRE, stone.cut_by_edge),
        _size(_VOLUME, stone.volume_mm3, _CUBIC_MILLIMETRE, stone.cut_by_edge),
        sr.Measurement(_MEAN_ATTENUATION, round(float(stone.mean_hu)), _HOUNSFIELD),
        sr.Measurement(_MAXIMUM_ATTENUATION, round(float(stone.max_hu)), _HOUNSFIELD),
        *(_size(axis, mm, _MILLIMETRE, stone.cut_by_edge) for axis, mm in extents if mm is not None),
    ]
    if stone.skin_to_stone_mm is not None:
        measurements.append(sr.Measurement(_SKIN_TO_STONE, round(stone.skin_to_stone_mm), _MILLIMETRE))
    return (
        sr.VolumetricROIMeasurementsAndQualitativeEvaluations,
        measurements,
        {"referenced_regions": regions},
    )


def stone_group(
    header: Header,
    stone: Stone,
    tracking: tuple[str, str],
    more: Sequence[sr.QualitativeEvaluation] = (),
    time_point: sr.TimePointContext | None = None,
) -> Any:
    if isinstance(stone, FilmStone):
        template, measurements, region = _on_film(header.stand_in(), stone)
    else:
        assert header.series
        template, measurements, region = _on_ct(header.series, stone)
    name, tracking_uid = tracking
    level = _LEVELS[stone.level] if stone.level else None
    evaluations = [evaluation(_CERTAINTY_LEVEL, stone.certainty), *more]
    if isinstance(stone, CtStone) and stone.subsite:
        evaluations.append(evaluation(_SUBSITE, stone.subsite))
    group = template(
        sr.TrackingIdentifier(tracking_uid, name),
        finding_category=codes.ABNORMAL_STRUCTURE,
        finding_type=codes.CALCULUS,
        finding_sites=[sr.FindingSite(codes.SITES[stone.site], codes.laterality(stone), level)],
        algorithm_id=_algorithm(header),
        measurements=[*measurements, _certainty(stone.score)],
        qualitative_evaluations=evaluations,
        time_point_context=time_point,
        **region,
    )
    words = f"{name} {text.describe_site(stone)}. Size: {text.describe_measures(stone)}."
    group[0].ContentSequence.append(_comment(" ".join([words, *text.describe_alternative(stone)])))
    return group


def evaluation(name: Code, value: str) -> sr.QualitativeEvaluation:
    """A code value holds 16 characters."""
    return sr.QualitativeEvaluation(
        name, Code(value.upper()[:16], LOCAL, value.replace("_", " ").capitalize())
    )


def _burden(analysis: Analysis) -> sr.ContainerContentItem:
    """Not a measurement group: OHIF shows nothing of a report in which one has no outline."""
    stones = analysis.probable_ct_stones
    cut = any(stone.cut_by_edge for stone in stones)
    items = [*_size(_VOLUME, analysis.burden_mm3, _CUBIC_MILLIMETRE, cut, _TOTAL)]
    for side in dict.fromkeys(filter(None, map(codes.laterality, stones))):
        own = [stone for stone in stones if (its := codes.laterality(stone)) and its == side]
        mm3, cut = sum(stone.volume_mm3 for stone in own), any(stone.cut_by_edge for stone in own)
        for (item,) in (
            sr.Measurement(_SIDE_COUNT, len(own), _NO_UNIT),
            _size(_SIDE_VOLUME, mm3, _CUBIC_MILLIMETRE, cut),
        ):
            item.ContentSequence = sr.ContentSequence(
                [sr.CodeContentItem(_LATERALITY, side, "HAS CONCEPT MOD")]
            )
            items.append(item)
    return _container(_DERIVED, *items)


def _whole_group(header: Header, source: Dataset) -> sr.MeasurementsAndQualitativeEvaluations:
    """For a negative, and for a stone that is present but not outlined."""
    series, score = header.series, header.analysis.score
    images = [sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)]
    if series:
        frames = [series.frames[key.index] for key in header.analysis.key_slices]
        images = [sr.SourceImageForMeasurementGroup(*_names(frame)) for frame in frames]
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(result_uid(header.key, "image"), "Whole series" if series else "Whole image"),
        algorithm_id=_algorithm(header),
        measurements=None if score is None or not header.analysis.key_slices else [_certainty(score)],
        qualitative_evaluations=[sr.QualitativeEvaluation(_SUMMARY, _summary(header))],
        source_images=images or None,
    )


def _size(name: Code, value: float, unit: Code, cut: bool, derivation: Code | None = None) -> sr.Measurement:
    caveat = " (at least)" if cut else ""
    return sr.Measurement(
        name._replace(meaning=name.meaning + caveat), round(float(value), 1), unit, derivation=derivation
    )


def _certainty(score: float) -> sr.Measurement:
    return sr.Measurement(_CERTAINTY, round(100 * float(score), 1), _PERCENT)


def _names(frame: Frame) -> tuple[str, str, list[int] | None]:
    return frame.sop_class, frame.uid, [frame.number] if frame.enhanced else None


def _summary(header: Header) -> Code:
    return _WITH_FINDINGS if header.analysis.outcome is Outcome.STONES else _WITHOUT_FINDINGS


def _evaluations(header: Header, report: Report) -> sr.ContainerContentItem:
    summary = sr.CodeContentItem(_SUMMARY, _summary(header), "CONTAINS")
    sections = [
        sr.TextContentItem(name, "\r\n".join(lines).encode("ascii", "replace").decode(), "CONTAINS")
        for name, lines in ((_FINDINGS, report.findings), (_IMPRESSION, report.impression))
    ]
    return _container(_EVALUATIONS, summary, *sections, _comment(header.comments()))


def _container(name: Code, *items: sr.ContentItem) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _algorithm(header: Header) -> sr.AlgorithmIdentification:
    return sr.AlgorithmIdentification(header.analysis.model.name, header.analysis.model.version)


def _comment(words: str) -> sr.TextContentItem:
    return sr.TextContentItem(_COMMENT, words, "CONTAINS")
