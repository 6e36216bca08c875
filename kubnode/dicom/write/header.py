"""The one header that all result objects share.

highdicom raises on ordinary headers and drops parts of good ones, so it never sees the sender's. It builds
each object on a blank stand-in, and `Header.finish` then writes the identity.
"""

from dataclasses import dataclass
from typing import Any

from pydicom import Dataset

from kubnode import __version__, findings
from kubnode.dicom import tags
from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.overlay_planes import OverlayPlanes
from kubnode.dicom.write.identity import clean_identity, referenced_requests
from kubnode.dicom.write.origin import DEVICE, MANUFACTURER, result_uid
from kubnode.findings import Analysis, Stone
from kubnode.report import text

KINDS = ("sc", "seg", "sr", "gsps")  # in the order in which their series sort

_SOURCE_UIDS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_MAX_NAMED = 20  # replaced results; Image Comments holds 10,240 characters
_FIRST_SERIES = 9000
_LAST_SOURCE_SERIES = 200_000_000  # so that ours still fits an Integer String


def object_name(kind: str, page: int) -> str:
    return f"{kind}-{page}" if page else kind


def check_fileable(source: Dataset) -> None:
    for keyword in _SOURCE_UIDS:
        uid = tags.text(source, keyword)
        if not uid or not uid.isascii() or not uid.isprintable() or "\\" in uid:
            raise Unreadable(f"The header has no usable {keyword}, so no result could be filed with it.")


@dataclass(frozen=True)
class Header:
    source: Dataset  # as it came, and for CT the first slice; read it through `tags` only
    analysis: Analysis
    key: str
    series: CtSeries | None = None  # for a CT stack that was decoded
    overlay_planes: OverlayPlanes | None = None  # of a film that was decoded

    def stand_in(self, rows: int = 1, columns: int = 1) -> Dataset:
        """The source as highdicom may see it: its UIDs, and nothing that its sender typed."""
        image = clean_identity(Dataset())
        for keyword in _SOURCE_UIDS:
            setattr(image, keyword, tags.text(self.source, keyword))
        image.Modality = "OT"
        image.Rows, image.Columns, image.SamplesPerPixel = rows, columns, 1
        image.PhotometricInterpretation = "MONOCHROME2"
        if tags.text(self.source, "LossyImageCompression") == "01" or (self.series and self.series.lossy):
            image.LossyImageCompression = "01"
        return image

    def arguments(self, kind: str, page: int = 0) -> dict[str, Any]:
        """What each of highdicom's constructors takes. The further pages of a kind share its series."""
        source_series = min(max(int(tags.number(self.source, "SeriesNumber") or 0), 0), _LAST_SOURCE_SERIES)
        return {
            "series_instance_uid": result_uid(self.key, f"{kind} series"),
            "sop_instance_uid": result_uid(self.key, object_name(kind, page)),
            "series_number": _FIRST_SERIES + 10 * source_series + KINDS.index(kind),
            "instance_number": 1 + page,
            "series_description": text.series_description(self.analysis),
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": DEVICE,
            "software_versions": [__version__, f"{self.analysis.model.name} {self.analysis.model.version}"],
            "device_serial_number": self.analysis.model.digest[:16],
        }

    def tracking(self, stone: Stone) -> tuple[str, str]:
        """The name and UID that tie one stone together across the objects."""
        return text.stone_name(stone), result_uid(self.key, f"stone {stone.number}")

    def statements(self) -> list[str]:
        return text.statements(self.analysis)

    def comments(self) -> str:
        """Every statement, and the UIDs by which to find what this result replaces."""
        replaced = [
            result_uid(earlier.key, f"{kind} series")
            for earlier in self.analysis.replaces[-_MAX_NAMED:]
            for kind in KINDS
            if kind in earlier.kinds
        ]
        named = [f"Replaced series: {', '.join(replaced)}."] if replaced else []
        words = " ".join([*self.statements(), *named])
        return words.encode("ascii", "replace").decode()  # all that every character set has

    def finish(self, result: Dataset) -> Dataset:
        identity, requests = clean_identity(self.source), referenced_requests(self.source)
        result.pop("SpecificCharacterSet", None)
        result.update(identity)
        result.SeriesDate, result.SeriesTime = result.InstanceCreationDate, result.InstanceCreationTime
        result.ContentQualification = "RESEARCH"
        if result.Modality == "SR":
            if result.pop("RequestAttributesSequence", None):
                result.ReferencedRequestSequence = requests
        elif findings.was_analysed(self.analysis):
            result.BodyPartExamined = "ABDOMEN"
        else:
            result.Laterality = ""  # required unless the body part is known to be unpaired
        return result
