"""What an attempt came to. The child process makes it, so this imports no database."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Report:
    outcome: str  # as in findings.json
    reason: str | None = None
    key: str = ""  # equal for a resend of the same image
    objects: dict[str, str] = field(default_factory=dict)  # the SOP Instance UID of each object, by its name
    summary: dict[str, Any] | None = None
    pixels_digest: str | None = None
    replaces: frozenset[str] = frozenset()  # the keys of earlier results


@dataclass(frozen=True)
class Earlier:
    """A result that an attempt may replace."""

    key: str
    made_at: float
    study_uid: str | None
    kinds: frozenset[str]
    only_if_pixels: str | None  # it was another patient's, so only the same picture is a correction


def kind_of(name: str) -> str:
    """An object is named for its kind, with a number where there are several: "sc", "sc-1"."""
    return name.partition("-")[0]
