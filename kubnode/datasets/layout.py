"""What the names of files and folders say: which are masks, of which image, and which to leave out."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from kubnode.datasets.case import Label
from kubnode.datasets.options import whole_image_label
from kubnode.datasets.pictures import PICTURE_SUFFIXES
from kubnode.findings import Site
from kubnode.spreadsheet import plain_words

DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".dic", ".ima"})
SITES = {
    **dict.fromkeys(("kidney", "renal"), Site.KIDNEY),
    **dict.fromkeys(("ureter", "ureteral", "ureteric"), Site.URETER),
    **dict.fromkeys(("bladder", "vesical"), Site.BLADDER),
}

_IMAGE_FOLDER = re.compile(r"\b(image|img|film|xray|radiograph|dicom)s?(tr|ts)?\b")
_MASK_FOLDER = re.compile(r"\b(mask|label|annotation|segmentation|seg|gt|ground ?truth)s?(tr|ts)?\b")
_MASK_AFFIX = re.compile(r"^mask[_\- ]|[_\-. ](mask|seg|segmentation|label|gt)([_\- ]?\d{1,2})?$")
_IMAGE_AFFIX = re.compile(r"^(image|img)[_\- ]|[_\-. ](image|img)$")
_CHANNEL = re.compile(r"_0000(?=\.nii)")  # as nnU-Net names a case's first image
_NAMELESS_MASK = re.compile(r"((kidney )?stones? ?)?(mask|label|seg|segmentation|gt)?s?")
_STONE_FOLDER = re.compile(r"(kidney )?stones?( (image|scan|case)s?)?")
_DECLARING_FOLDER = re.compile(r"(normal|non? stone|unread|not kub)s?( (image|film|scan|case)s?)?")

_SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir", "$recycle.bin"})


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def stem(name: str) -> str:
    """Without the extensions that we know. A DICOM file named by its UID keeps its dots."""
    path = PurePosixPath(name)
    while path.suffix.lower() in PICTURE_SUFFIXES | DICOM_SUFFIXES | {".nii", ".gz"}:
        path = path.with_suffix("")
    return path.name


def is_mask(name: str) -> bool:
    if _MASK_AFFIX.search(stem(folded(name))):
        return True
    for folder in reversed(_folders(name)):
        if _IMAGE_FOLDER.search(folder):
            return False
        if _MASK_FOLDER.search(folder):
            return True
    return False


def is_nameless_mask(name: str) -> bool:
    """Such as `case_7/segmentation.nii.gz`, which belongs to the series in its own folder."""
    return bool(_NAMELESS_MASK.fullmatch(plain_words(stem(name))))


class ImagesByName:
    def __init__(self, images: Mapping[str, Path]) -> None:
        self._by_stem: dict[str, list[tuple[list[str], Path]]] = defaultdict(list)
        for name, path in images.items():
            self._by_stem[_bare_stem(_CHANNEL.sub("", name))].append((_bare_folders(name), path))

    def fitting(self, mask: str) -> list[Path]:
        """`a/Images/X.png` for `a/Masks/X_mask.png`; else an image in deeper folders, `a/b/X.png`."""
        folders, same_stem = _bare_folders(mask), self._by_stem.get(_bare_stem(mask), [])
        beside = [path for its_folders, path in same_stem if its_folders == folders]
        return beside or [path for its_folders, path in same_stem if set(folders) < set(its_folders)]


def declared_label(name: str) -> Label | None:
    """The label that the nearest folder named normal, unread or not_kub gives."""
    matches = (_DECLARING_FOLDER.fullmatch(folder) for folder in reversed(_folders(name)))
    return next((whole_image_label(match[1]) for match in matches if match), None)


def in_stone_folder(name: str) -> bool:
    """True if the nearest folder that gives any label is named stone."""
    labelling = (
        one for one in _folders(name) if _STONE_FOLDER.fullmatch(one) or _DECLARING_FOLDER.fullmatch(one)
    )
    return bool(_STONE_FOLDER.fullmatch(["", *labelling][-1]))


def named_site(name: str) -> Site | None:
    """The site that the folders name, if they name just one: `Bladder_Stone/Images/X.png`."""
    sites = {SITES[word] for folder in _folders(name) for word in folder.split() if word in SITES}
    return sites.pop() if len(sites) == 1 else None


def _folders(name: str) -> list[str]:
    return [plain_words(folder) for folder in PurePosixPath(name).parts[:-1]]


def _bare_folders(name: str) -> list[str]:
    bare = (_MASK_FOLDER.sub("", _IMAGE_FOLDER.sub("", folder)).strip() for folder in _folders(name))
    return [folder for folder in bare if folder]


def _bare_stem(name: str) -> str:
    return _IMAGE_AFFIX.sub("", stem(_MASK_AFFIX.sub("", stem(folded(name)))))


def walk(root: Path, on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """In a fixed order. Links to folders are followed, but never round in a circle."""
    seen = set()
    for folder, folders, files in os.walk(root, onerror=on_error, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_wanted, folders))
        yield from (Path(folder, file) for file in sorted(filter(_is_wanted, files)))


def _is_wanted(name: str) -> bool:
    """Training keeps its copies of the films in OUT.work, which `--data .` would otherwise take in."""
    return not (name.startswith((".", "~$")) or name.endswith(".work") or name.lower() in _SYSTEM_FILES)
