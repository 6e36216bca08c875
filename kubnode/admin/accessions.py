"""A list of accession numbers, from a spreadsheet's CSV or a text file with one on each line."""

from __future__ import annotations

import re
import unicodedata

from kubnode.admin.jobs import ActionError
from kubnode.spreadsheet import BLANKS, NoHeading, TableError, decode, read_lines

MOST = 100_000
LONGEST = 64  # DICOM allows 16 characters, and archives hold longer ones

_HEADINGS: dict[str, tuple[str, ...]] = {
    "accession": tuple(
        f"{word}{space}{ending}".strip()
        for word in ("accession", "acc", "accn")
        for space in ("", " ")
        for ending in ("", "s", "number", "numbers", "num", "no", "nr", "id")
    )
}
_AS_TEXT = re.compile(r"""'(.*)|="(.*)\"""")  # the ways to make a spreadsheet keep leading zeros
_AS_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:[,'\u2019\s]\d{3})+)(?:[.,]00?)?")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+|\d[.,]\d+E\d+", re.IGNORECASE)


def read_accessions(content: bytes, name: str) -> list[str]:
    """Each number once, in the file's order. Raises ActionError, which never quotes the file."""
    if b"\0" in content:
        raise ActionError(f'{name} is not a CSV file in UTF-8; save it as "CSV UTF-8".')
    text, first_line = decode(content), 0
    try:
        try:
            lines = read_lines(text, _HEADINGS)
        except NoHeading:
            lines, first_line = read_lines(f"accession\n{text}", _HEADINGS), 1
            if re.search(r"[,;\t|]\s*[^,;\t|\s]", text):
                raise
    except TableError as error:
        raise ActionError(f"{name}: {error}.") from error
    found = []
    for line in lines:
        where = f"{name}, line {line.number - first_line}"
        if line.has_extra_cells:
            raise ActionError(f"{where} has more cells than there are headings; put quotes round a comma.")
        cell = unicodedata.normalize("NFKC", line.cells.get("accession", ""))
        if cell.casefold() not in BLANKS and any(map(str.isalnum, cell)):
            found.append(_accession_number(cell, where))
    if not found:
        raise ActionError(f"{name} has no accession number.")
    if len(found) > MOST:
        raise ActionError(f"{name} has {len(found):,} accession numbers; the limit is {MOST:,}.")
    return list(dict.fromkeys(found))


def _accession_number(cell: str, where: str) -> str:
    cell = cell.strip("\u200b\ufeff;")
    if text := _AS_TEXT.fullmatch(cell):
        cell = (text[1] or text[2] or "").strip()
    elif _ROUNDED.fullmatch(cell):
        raise ActionError(
            f"{where}: the spreadsheet has rounded this number, as in 1.23E+11. "
            "Format the column as text, paste the numbers again, and save it."
        )
    elif number := _AS_NUMBER.fullmatch(cell):
        cell = re.sub(r"\D", "", number[1])
    # A wildcard would match other patients' studies.
    if not 0 < len(cell) <= LONGEST or not cell.isprintable() or set(cell) & set("*?\\"):
        raise ActionError(
            f"{where} is not an accession number: it is too long, or has a *, a ? or a backslash."
        )
    return cell
