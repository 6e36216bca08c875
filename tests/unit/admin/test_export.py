import csv
import io
from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubnode.admin.export import SHEETS, cell
from kubnode.admin.records import Job
from kubnode.store.tables import JobState


def job(**values):
    blank = dict.fromkeys(field.name for field in fields(Job))
    return Job(**blank | {"id": 1, "state": JobState.DONE, "created_at": 1e9, "finished_at": 1e9} | values)


def exported(sheet, *jobs):
    return b"".join(SHEETS[sheet].write(jobs)).decode("utf-8-sig")


def rows(sheet, *jobs):
    return list(csv.DictReader(io.StringIO(exported(sheet, *jobs), newline="")))


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+1",
        "-A1",
        "@SUM(A1)",
        " =1",
        "\uff1d1",
        "00123",
        "1234567890123456",
        "12E3",
        "1-2",
        "3/4",
        "MAR1",
    ],
)
def test_text_that_a_spreadsheet_would_run_or_rewrite_is_marked_as_text(text):
    assert cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "value",
    [
        "123456",
        "1.2.840.10008",
        "2.25.329800735698586629295641978511506172918",
        "O'Neil^Mary-Jo",
        "May",
        "A-0012",
        "山田",
        -12.5,
        None,
    ],
)
def test_other_values_are_left_alone(value):
    assert cell(value) == value


@given(st.text('=+-@;,"\t\r\n a', max_size=8), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_at_any_separator(text, separator):
    sheet = io.StringIO(exported("results", job(patient_name=text, review_note=text)), newline="")
    for row in csv.reader(sheet, delimiter=separator):
        assert not any(each.strip().startswith(tuple("=+-@")) for each in row)


def test_long_export_keeps_every_row_and_name():
    found = rows("results", *(job(id=number, patient_name='Müller, "Zoë"') for number in range(2000)))
    assert [(row["job"], row["patient_name"]) for row in found] == [
        (str(n), 'Müller, "Zoë"') for n in range(2000)
    ]


@pytest.mark.parametrize(("outcome", "count"), [("no_stone_detected", "0"), ("skipped", ""), ("stones", "")])
def test_only_a_negative_has_zero_stones(outcome, count):
    [row] = rows("results", job(outcome=outcome, summary={"outcome": outcome, "stones": []}))
    assert row["stones"] == count


def test_ct_stone_has_its_own_figures_and_not_the_series():
    stone = {
        "number": 1,
        "side": "left",
        "site": "ureter",
        "level": "lower",
        "long_axis_mm": 5.2,
        "score": 0.9,
    }
    stone |= {"volume_mm3": 41.5, "max_hu": 912, "cut_by_edge": True}
    scan = job(outcome="stones", summary={"stones": [stone], "score": None})
    assert [rows("stones", scan)[0][name] for name in ("score", "volume_mm3", "max_hu")] == [
        "0.9",
        "41.5",
        "912",
    ]
    assert rows("results", scan)[0]["findings"] == "left lower ureter, at least 5.2 mm"


def test_a_possible_stone_is_marked_and_counted_apart():
    stone = {"number": 1, "side": "left", "site": "kidney", "long_axis_mm": 5.2, "subsite": "lower_pole"}
    stone |= {"certainty": "possible", "skin_to_stone_mm": 88.0}
    scan = job(outcome="stones", summary={"stones": [stone], "by_side": {"left": {"volume_mm3": 0.0}}})
    [result], [row] = rows("results", scan), rows("stones", scan)
    assert result["findings"] == "left kidney, lower pole, 5.2 mm, possible"
    assert (result["possible_stones"], result["left_volume_mm3"]) == ("1", "0.0")
    assert (row["certainty"], row["skin_to_stone_mm"]) == ("possible", "88.0")
