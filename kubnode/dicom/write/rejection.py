"""The rejection note of IHE Imaging Object Change Management (IOCM), which withdraws result objects."""

from collections.abc import Sequence
from typing import NamedTuple

from highdicom import ko
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage, SegmentationStorage

from kubnode import __version__
from kubnode.dicom import tags
from kubnode.dicom.write.identity import clean_identity, referenced_requests
from kubnode.dicom.write.origin import DEVICE, MANUFACTURER, result_uid

PATIENT_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
QUALITY = Code("113001", "DCM", "Rejected for Quality Reasons")

_SERIES_NUMBER = 8999  # just before the results
_REASONS = {
    PATIENT_SAFETY.value: "The image of this result has been moved to another patient or study.",
    QUALITY.value: "This result has been replaced by a later one.",
}


class RejectedInstance(NamedTuple):
    sop_class_uid: str
    series_uid: str
    sop_instance_uid: str


def encode_rejection_note(
    filed_as: Dataset, objects: Sequence[RejectedInstance], title: Code, key: str
) -> Dataset:
    """`filed_as` has the objects' patient and study. The note's own UIDs derive from `key`."""
    evidence = [_stand_in(tags.text(filed_as, "StudyInstanceUID"), each) for each in objects]
    content = ko.KeyObjectSelection(title, evidence, description=_REASONS[title.value])
    note = ko.KeyObjectSelectionDocument(
        evidence,
        content,
        series_instance_uid=result_uid(key, "ko series"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=result_uid(key, "ko"),
        instance_number=1,
        series_description="AI research: result withdrawn",
        manufacturer=MANUFACTURER,
        manufacturer_model_name=DEVICE,
        software_versions=__version__,
    )
    for item in note.ContentSequence[1:]:
        del item.ConceptNameCodeSequence  # TID 2010 allows a reference no purpose
    requests = referenced_requests(filed_as)
    note.pop("SpecificCharacterSet", None)
    note.update(clean_identity(filed_as))
    if note.pop("RequestAttributesSequence", None):
        note.ReferencedRequestSequence = requests
    note.SeriesDate, note.SeriesTime = note.InstanceCreationDate, note.InstanceCreationTime
    return note


def _stand_in(study_uid: str, rejected: RejectedInstance) -> Dataset:
    """As in `Header.stand_in`, highdicom sees only UIDs."""
    item = clean_identity(Dataset())
    item.StudyInstanceUID = study_uid
    item.SOPClassUID, item.SeriesInstanceUID, item.SOPInstanceUID = rejected
    if rejected.sop_class_uid in (SecondaryCaptureImageStorage, SegmentationStorage):
        item.Rows = item.Columns = 1  # by which highdicom knows an image
    return item
