"""Whether two studies are of one patient. An ID alone does not show that: IDs are mistyped and reused."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations


def comparable_name(name: str) -> str:
    """A Person Name without its case, and without the empty components that a system may add or drop."""
    return re.sub(r"[\^ ]+(?==)", "", name).rstrip("^= ").casefold()


@dataclass(frozen=True)
class Patient:
    id: str
    issuer: str
    name: str
    birth_date: str

    def mismatch(self, other: Patient) -> str | None:
        """Why they may be two people, in words that name neither."""
        if not self.id or not other.id:
            return "A patient ID is missing."
        if self.id != other.id:
            return "The patient IDs differ."
        if self.issuer != other.issuer:
            return "The issuers of the patient ID differ."
        pairs = {"names": (self._name, other._name), "birth dates": (self.birth_date, other.birth_date)}
        known = {what: one == another for what, (one, another) in pairs.items() if one and another}
        if different := [what for what, is_equal in known.items() if not is_equal]:
            return f"The patient ID is the same, but the {' and '.join(different)} differ."
        return None if known else "The patient ID is the same, but no name or birth date confirms it."

    def among(self, others: Iterable[Patient]) -> set[Patient]:
        """Those that match this patient.

        If this one lacks a detail, two different people may both match. Then the name and birth date must
        be exactly equal.
        """
        matching = {other for other in others if not self.mismatch(other)}
        if any(one.mismatch(another) for one, another in combinations(matching, 2)):
            return {other for other in matching if other._details == self._details}
        return matching

    @property
    def _name(self) -> str:
        return comparable_name(self.name)

    @property
    def _details(self) -> tuple[str, str]:
        return self._name, self.birth_date
