"""What a user can say about a dataset that its files do not."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kubnode.datasets.case import Label
from kubnode.datasets.errors import DatasetError
from kubnode.spreadsheet import plain_words

SPACING_RANGE_MM = (0.02, 3.0)
LABELS = {
    **dict.fromkeys(
        ("stone", "stones", "kidney stone", "positive", "yes", "y", "true", "1", "1 0"), Label.STONE
    ),
    **dict.fromkeys(
        ("normal", "no stone", "no stones", "non stone", "negative", "no", "n", "false", "0", "0 0"),
        Label.NORMAL,
    ),
    "unread": Label.UNREAD,
    **dict.fromkeys(("not kub", "skip"), Label.NOT_KUB),
}

_STONE = re.compile(r"stone|calcul|(uro|nephro|uretero|cysto)lith|staghorn")
_NOT_A_STONE = re.compile(
    r"phlebolith|gall ?stone|^(stent|clip|catheter|background)s?\b|\b(not a|no|non) stone|^(normal|negative)$"
)
_UNNAMED = re.compile(r"(segment(ation)?|object|label|mask|roi|lesion|foreground|class)?[ \d]*")


@dataclass(frozen=True)
class DatasetOptions:
    spacing_mm: float | None = None  # for films that have none, in the file or the index
    patient_pattern: str | None = None  # a regular expression; its first group is the patient
    stone_classes: tuple[str, ...] = ()  # the SEG segments and classes that are stones
    unlabelled: bool = False  # a film with no mask and no label is unread, and no error
    unmarked_is_normal: bool = False  # an image that a COCO or CVAT file lists with nothing drawn on it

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


def whole_image_label(word: str) -> Label | None:
    return LABELS.get(plain_words(word))


class StoneClasses:
    """A guess either way would make wrong labels, so a name that does not say is a problem."""

    def __init__(self, chosen: Iterable[str]) -> None:
        self._chosen = {plain_words(name): name for name in chosen}
        self._seen: set[str] = set()

    @property
    def any_chosen(self) -> bool:
        return bool(self._chosen)

    def is_chosen(self, name: str) -> bool:
        self._seen.add(words := plain_words(name))
        return words in self._chosen

    def is_stone(self, name: str, file: Path, coded_as: str = "") -> bool:
        words = plain_words(name)
        if self.is_chosen(name):
            return True
        for text in (words, plain_words(coded_as)):
            if _NOT_A_STONE.search(text):
                return False
            if _STONE.search(text):
                return True
        if self._chosen:
            return False
        if _UNNAMED.fullmatch(words):
            return True
        raise DatasetError.at(
            file, f'"{name}" may or may not be a stone; name each class that is with --stone-class'
        )

    def mask_values(self) -> frozenset[int]:
        """The classes that were chosen by number. With none, every value but 0 is a stone."""
        numbers = {words for words in self._chosen if words.isdecimal()}
        self._seen |= numbers
        return frozenset(map(int, numbers))

    def check_all_seen(self) -> None:
        """A misspelt class would turn its films into negatives."""
        if unseen := [f'"{name}"' for words, name in self._chosen.items() if words not in self._seen]:
            raise DatasetError.at("--stone-class", f"no segment or category is called {' or '.join(unseen)}")
