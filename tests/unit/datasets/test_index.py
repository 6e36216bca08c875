import pytest

from kubnode.datasets import Label, read_about
from kubnode.datasets.index import CsvRow
from kubnode.findings import Site
from tests.support.datasets import OTHER_STONE, STONE, read, refusal, write_films, write_mask

INDEX = """\
file,mask,patient,mm_per_px,label
films/a.png,drawn/first.png,007,0.143,stone
films/b.png,,007,0.143,normal
films/c.png,,Müller,,unread
films/d.png,,,0.2,not_kub
"""
EXPECTED = [
    ("films/a.png", "007", 0.143, Label.STONE, 2),
    ("films/b.png", "007", 0.143, Label.NORMAL, 0),
    ("films/c.png", "Müller", None, Label.UNREAD, 0),
    ("films/d.png", None, 0.2, Label.NOT_KUB, 0),
]
SAVED = {
    "plain": INDEX,
    "Excel on Windows": "\ufeff" + INDEX.replace("\n", "\r\n").replace("/", "\\"),
    "German Excel": "sep=;\n" + INDEX.replace(",", ";").replace("0.", "0,"),
    "tabs": INDEX.replace(",", "\t"),
    "title and empty rows": "Stone study, 2024,,,\n,,,,\n" + INDEX.replace("normal\n", "normal\n,,,,\n\n"),
    "typed headings": INDEX.replace(
        "file,mask,patient,mm_per_px", "File Name, Mask ,Patient ID,Spacing (mm)"
    ),
    "typed cells": INDEX.replace(",,", ", N/A,").replace("0.143", "0.143 mm").replace("not_kub", "Not KUB"),
    "bare names": INDEX.replace("films/", "").replace(".png", "").replace("first", "FIRST"),
    "further columns": "".join(f'"a, b",{line},\n' for line in INDEX.splitlines()),
    "total row": INDEX + "Total,,,0.486,4\n",
    "rows of totals": INDEX + ",,,,\n,,Mean:,0.162 mm,\nTotal (4 films),,,,\n",
    "units row": INDEX.replace("label\n", "label\n,,,(mm/px),\n"),
    "named units row": INDEX.replace("label\n", "label\nUnit,-,ID,[mm per pixel],text\n"),
    "two sheets joined": INDEX.replace("films/c", INDEX.splitlines()[0] + "\nfilms/c"),
}


@pytest.fixture
def folder(tmp_path):
    write_films(tmp_path, *(name for name, *_ in EXPECTED))
    write_mask(tmp_path / "drawn/first.png", STONE, OTHER_STONE)
    (tmp_path / "index.csv").write_text(INDEX, "utf-8")
    return tmp_path


@pytest.mark.parametrize("form", SAVED)
def test_index_reads_the_same_however_it_was_saved(folder, form):
    (folder / "index.csv").write_bytes(SAVED[form].encode())
    cases = read(folder).values()
    assert [(c.name, c.patient, c.spacing_mm, c.label, len(c.stones())) for c in cases] == EXPECTED


def test_a_film_called_total_is_no_row_of_totals(folder):
    write_films(folder, "films/total.png")
    (folder / "index.csv").write_text(INDEX + "total,,,0.2,normal\n", "utf-8")
    assert read(folder)["films/total.png"].spacing_mm == 0.2


def test_patients_stay_apart_in_a_legacy_encoding(folder):
    (folder / "index.csv").write_bytes(INDEX.replace(",,,0.2", ",,Möller,0.2").encode("cp1252"))
    assert len({case.patient for case in read(folder).values()}) == 3


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("drawn/first", "drawn/lost", "index.csv, line 2: drawn/lost.png is not there"),
        ("0.143,stone", "0,143,stone", "index.csv, line 2: has more cells than there are headings"),
        ("0.143,stone", "143,stone", "line 2: a spacing of 143 is not 0.02 to 3 mm per pixel"),
        ("0.2", "fine", "line 5: mm_per_px is 'fine', which is not a number"),
        ("unread", "maybe", "line 4: label is 'maybe'; it must be one of stone, normal, unread, not_kub"),
        ("films/b.png", "films/a.png", "line 3: films/a.png is listed twice"),
        (",normal", ",", "films/b.png: has no mask"),
        (",stone", ",unread", "films/a.png: is declared unread, but its mask shows a stone"),
        ("films/d.png,,,0.2,not_kub", "", "films/d.png: is not in index.csv"),
        (",normal", ',"normal', "has a quotation mark that is never closed"),
        ("file,", "picture,", 'no line has a heading "file"'),
        ("mask,", "patient id,", "has more than one column for patient"),
    ],
)
def test_fault_in_the_index_is_named(folder, old, new, problem):
    (folder / "index.csv").write_text(INDEX.replace(old, new), "utf-8")
    assert problem in refusal(folder)


def test_csv_given_by_name_picks_films_and_masks_are_still_paired(folder):
    write_mask(folder / "masks/b.png", STONE)
    (folder / "test.csv").write_text("image,site\nb.png,Ureter\n")
    [case] = read(folder / "test.csv", patient_pattern="^.").values()
    assert (case.name, case.patient, case.stones()[0].site) == ("films/b.png", "b", Site.URETER)


def test_stones_table_describes_the_stone_under_its_pixel(folder):
    (folder / "stones.csv").write_text(
        "file,row,column,site,long_axis_mm,contrast,shape\nfilms/a.png,84,63,bladder,3.5,1.25,Oval\n"
    )
    first, second = read(folder)["films/a.png"].stones()
    assert (first.site, first.long_axis_mm, first.contrast, first.shape) == (None,) * 4
    assert (second.site, second.long_axis_mm, second.contrast, second.shape) == (
        Site.BLADDER,
        3.5,
        1.25,
        "oval",
    )


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("a.png,63,84", "line 2: row 63, column 84 is in no stone of films/a.png"),
        ("a.png,84,63\na.png,83,63", "line 3: is on the same stone as stones.csv, line 2"),
        ("a.png,84,", "line 2: needs the row and column"),
    ],
)
def test_fault_in_the_stones_table_is_named(folder, rows, problem):
    (folder / "stones.csv").write_text(f"file,row,column\n{rows}\n")
    assert problem in refusal(folder)


@pytest.mark.parametrize("written", ["1204", "1204.0", "1203.6", "1,204", "1.204", "1\xa0204", "1,204.00"])
def test_pixel_may_have_a_thousands_separator(written):
    assert CsvRow("", {"row": written}).pixel("row") == 1204


def test_about_is_optional(folder):
    assert read_about(folder) is None
    (folder / "About.txt").write_text("\ufeffEmbedded stones.\n", "utf-8")
    assert read_about(folder) == read_about(folder / "index.csv") == "Embedded stones."
