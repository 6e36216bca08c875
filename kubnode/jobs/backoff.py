"""How long to wait before trying again."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first_s: float = 1.0
    longest_s: float = 60.0

    def after(self, failures: int) -> float:
        """Doubles with each failure, up to the longest."""
        return min(self.first_s * 2.0 ** min(failures - 1, 64), self.longest_s)
