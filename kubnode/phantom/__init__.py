"""A synthetic radiograph and a synthetic CT with known stones, for the demo and the tests."""

from datetime import datetime
from typing import Any


def phantom_header(kind: str) -> dict[Any, Any]:
    """Of a study that is made now."""
    now = datetime.now().astimezone()
    return {
        "Manufacturer": "kubnode",
        "PatientName": f"PHANTOM^{kind}",
        "PatientID": "PHANTOM" if kind == "KUB" else f"PHANTOM-{kind}",
        "PatientBirthDate": "",
        "PatientSex": "O",
        "ReferringPhysicianName": "",
        "AccessionNumber": "",
        "StudyID": "1",
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "StudyDescription": f"{kind} phantom, not a patient",
        "SeriesDescription": f"{kind} phantom",
        "SeriesNumber": 1,
        "QualityControlImage": "YES",
        "BodyPartExamined": "ABDOMEN",
    }
