"""What an attempt came to. The child process makes it, so this imports no database."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Report:
    outcome: str  # as in findings.json
    reason: str | None = None
    key: str = ""  # equal for a resend of the same image
    objects: dict[str, str] = field(default_factory=dict)  # the SOP Instance UID of each kind in the folder
    summary: dict[str, Any] | None = None
