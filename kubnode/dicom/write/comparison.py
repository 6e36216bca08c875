"""A comparison's Secondary Capture and report: further series in the later study."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from highdicom import sr as content
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.coding import Code

from kubnode.compare.changes import ComparedStone, Comparison
from kubnode.dicom import tags
from kubnode.dicom.write import sr
from kubnode.dicom.write.header import KINDS, Header
from kubnode.dicom.write.references import evidence, instance_reference
from kubnode.dicom.write.sc import burned_in_annotation, encode_capture
from kubnode.report import comparison as words
from kubnode.report import text
from kubnode.report.wording import Entry

_CHANGE = Code("CHANGE", sr.LOCAL, "Change since the earlier study")


@dataclass(frozen=True)
class ComparisonHeader(Header):
    """The later study's header, with the comparison's own key and words."""

    entry: Entry = field(default_factory=dict)  # the content of comparison.json

    def arguments(self, kind: str, page: int = 0) -> dict[str, Any]:
        arguments = super().arguments(kind, page)
        description = words.series_description(self.entry)
        return arguments | {
            "series_number": arguments["series_number"] + len(KINDS),
            "series_description": description.replace(":", " (revised):")
            if self.analysis.replaces
            else description,
        }

    def statements(self) -> list[str]:
        replaced = [text.describe_replaced(self.analysis.replaces)] if self.analysis.replaces else []
        said = [f"Compared with the {words.study_name(self.entry['earlier'])}.", self.entry["headline"]]
        return [*said, *words.limits(self.entry), *replaced, *words.models(self.entry), text.RESEARCH_USE]


def encode_comparison(
    header: ComparisonHeader,
    comparison: Comparison,
    studies: tuple[Header, Header],
    picture: NDArray[np.uint8],
    kinds: Collection[str],
) -> dict[str, Dataset]:
    """`studies` are the headers of the earlier and the later study's own results."""
    objects = {}
    if "sc" in kinds:
        objects["sc"], earlier = encode_capture(header, picture), studies[0].stand_in()
        sources = [
            *objects["sc"].SourceImageSequence,
            instance_reference(earlier.SOPClassUID, earlier.SOPInstanceUID),
        ]
        objects["sc"].SourceImageSequence = sources
        if (burned_in := burned_in_annotation(studies[0].source)) == "YES":
            objects["sc"].BurnedInAnnotation = burned_in
        elif burned_in is None and objects["sc"].get("BurnedInAnnotation") == "NO":
            del objects["sc"].BurnedInAnnotation
    if "sr" in kinds:
        objects["sr"] = _encode_report(header, comparison, studies)
    return objects


def _encode_report(
    header: ComparisonHeader, comparison: Comparison, studies: tuple[Header, Header]
) -> Dataset:
    groups, images = [], []
    # The later study comes first: a viewer that shows the report has its images open.
    for order, name in ((2, "later"), (1, "earlier")):
        study = studies[order - 1]
        marked = [(stone, mark.stone) for stone in comparison.stones if (mark := getattr(stone, name))]
        time_point = content.TimePointContext(
            f"{name.capitalize()}: {words.study_name(header.entry[name])}", time_point_order=order
        )
        for stone, mark in marked:
            tracking = _tracking(stone, studies)
            change = [sr.evaluation(_CHANGE, stone.change)]
            groups.append(sr.stone_group(study, mark, tracking, change, time_point))
        shown = replace(study.analysis, stones=tuple(mark for _, mark in marked))
        images += evidence(replace(study, analysis=shown), study.stand_in())
    report = sr.build_report(header, groups, images, words.dictate_comparison(header.entry))
    _keep_apart_the_earlier_evidence(report)
    return header.finish(report)


def _tracking(stone: ComparedStone, studies: tuple[Header, Header]) -> tuple[str, str]:
    """The UID is the one that the stone has in its latest study's own result."""
    _, uid = studies[stone.latest is stone.later].tracking(stone.latest.stone)
    return f"{'Possible stone' if stone.possible else 'Stone'} {stone.number}", uid


def _keep_apart_the_earlier_evidence(report: Dataset) -> None:
    """highdicom lists all that the content refers to as evidence of the current procedure."""
    keywords = "CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"
    studies = [study for keyword in keywords for study in tags.items(report, keyword)]
    for keyword, current in zip(keywords, (True, False), strict=True):
        report.pop(keyword, None)
        if own := [one for one in studies if (one.StudyInstanceUID == report.StudyInstanceUID) == current]:
            setattr(report, keyword, own)
