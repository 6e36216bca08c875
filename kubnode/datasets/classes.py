"""Which of a SEG's segments, a COCO file's categories or a NIfTI mask's values are stones."""

import re
from collections.abc import Iterable
from pathlib import Path

from kubnode.datasets.errors import DatasetError
from kubnode.datasets.options import plain_words

_STONE = re.compile(r"stone|calcul|(uro|nephro|uretero|cysto)lith|staghorn")
_NOT_A_STONE = re.compile(
    r"phlebolith|gall ?stone|^(stent|clip|catheter|background)s?\b|\b(not a|no|non) stone"
)
_UNNAMED = re.compile(r"(segment(ation)?|object|label|mask|roi|lesion|foreground|class)?[ \d]*")


class StoneClasses:
    """A guess either way would make wrong labels, so a name that does not say is a problem."""

    def __init__(self, chosen: Iterable[str]) -> None:
        self._chosen = {plain_words(name): name for name in chosen}
        self._seen: set[str] = set()

    def is_stone(self, name: str, file: Path, coded_as: str = "") -> bool:
        words = plain_words(name)
        self._seen.add(words)
        if words in self._chosen:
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
