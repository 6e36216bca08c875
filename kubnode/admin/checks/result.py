"""The outcome of one check."""

from dataclasses import dataclass
from enum import StrEnum


class Grade(StrEnum):
    OK = "ok"
    NOTE = "note"  # the node will work, though perhaps not as meant
    FAIL = "FAIL"


@dataclass(frozen=True)
class CheckResult:
    grade: Grade
    subject: str
    text: str
