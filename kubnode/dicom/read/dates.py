"""When a study was made."""

from datetime import date

from pydicom import Dataset

from kubnode.dicom import tags


def study_date(header: Dataset) -> date | None:
    days = (tags.day(header, f"{name}Date") for name in ("Study", "Acquisition", "Series"))
    return next(filter(None, days), None)


def made_after(one: Dataset, other: Dataset) -> bool:
    """False where the headers do not tell."""
    first, second = study_date(one), study_date(other)
    if first and second and first == second:
        times = [tags.text(header, "StudyTime").replace(":", "") for header in (one, other)]
        return all(times) and times[0].ljust(6, "0") > times[1].ljust(6, "0")
    return bool(first and second and first > second)
