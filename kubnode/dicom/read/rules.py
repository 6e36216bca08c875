"""A peer's `skip` and `only` rules, applied to the header of an image that it sends.

A reason quotes the rule and never the header, since it goes to the log.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydicom import Dataset

from kubnode.config import Peer
from kubnode.dicom import tags

KEYWORDS = {
    "description": ("StudyDescription", "SeriesDescription"),
    "body_part": ("BodyPartExamined",),
    "station": ("StationName",),
}


def excluding_rule(header: Dataset, name: str, peer: Peer, *, is_complete: bool = True) -> str | None:
    """The reason to skip the image, if any. It must match no `skip` pattern, and each key of `only`.

    An answer to a query is not complete: a value that it lacks may be in the images.
    """
    for key, patterns in peer.skip:
        if pattern := _first_match(header, key, patterns):
            return f'A rule: it matches "{pattern}" in peers.{name}.skip.{key}.'
    for key, patterns in peer.only:
        is_known = is_complete or all(tags.text(header, keyword) for keyword in KEYWORDS[key])
        if patterns and is_known and not _first_match(header, key, patterns):
            quoted = " or ".join(f'"{pattern}"' for pattern in patterns)
            return f"A rule: it does not match {quoted} in peers.{name}.only.{key}."
    return None


def matches_pattern(text: str, pattern: str) -> bool:
    """Case does not count. As in a DICOM query, only * and ? are wildcards."""
    return fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]"))


def _first_match(header: Dataset, key: str, patterns: Iterable[str]) -> str | None:
    for pattern in patterns:
        if any(matches_pattern(tags.text(header, each), pattern) for each in KEYWORDS[key]):
            return pattern
    return None
