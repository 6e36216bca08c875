"""What a user can say about a dataset that its files do not."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePosixPath

from kubnode.datasets.errors import DatasetError

SPACING_RANGE_MM = (0.02, 3.0)


@dataclass(frozen=True)
class DatasetOptions:
    spacing_mm: float | None = None  # for films that have none, in the file or the index
    patient_pattern: str | None = None  # a regular expression; its first group is the patient
    stone_classes: tuple[str, ...] = ()  # the SEG segments and COCO categories that are stones
    unlabelled: bool = False  # a film with no mask and no label is unread, and no error

    def check(self) -> None:
        if self.spacing_mm is not None:
            check_spacing("--mm-per-px", self.spacing_mm)
        try:
            re.compile(self.patient_pattern or "")
        except re.error as error:
            raise DatasetError.at("--patient-pattern", f"not a regular expression: {error}") from error

    def patient_in(self, name: str) -> str | None:
        """The patient in a film's name, or in its whole path if the pattern has a slash."""
        if self.patient_pattern is None:
            return None
        text = name if "/" in self.patient_pattern else PurePosixPath(name).name
        match = re.search(self.patient_pattern, text)
        patient = match and match[min(1, match.re.groups)]
        if not patient:
            raise DatasetError.at(name, f"--patient-pattern finds no patient in {text}")
        return patient


def check_spacing(where: str, spacing_mm: float) -> None:
    low, high = SPACING_RANGE_MM
    if not low <= spacing_mm <= high:
        raise DatasetError.at(where, f"a spacing of {spacing_mm:g} is not {low:g} to {high:g} mm per pixel")


def plain_words(text: str) -> str:
    """Lower case, with one space for each run of punctuation."""
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()
