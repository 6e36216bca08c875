"""The series of a result object whose file may be gone."""

from kubnode.dicom.write.origin import result_uid


def series_uid_of(key: str, name: str, sop_instance_uid: str) -> str | None:
    """None if the object's own UID does not derive from that key either."""
    if result_uid(key, name) != sop_instance_uid:
        return None
    return str(result_uid(key, f"{name.partition('-')[0]} series"))
