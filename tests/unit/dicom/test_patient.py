"""Which two studies count as one patient's."""

from dataclasses import replace

import pytest

from kubnode.patient import Patient

JANE = Patient("123", "HOSP", "Doe^Jane", "19700101")


@pytest.mark.parametrize("change", [{}, {"name": "DOE^JANE^^^"}, {"name": ""}, {"birth_date": ""}])
def test_a_name_or_a_birth_date_confirms_the_id(change):
    assert JANE.mismatch(replace(JANE, **change)) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"id": ""}, "missing"),
        ({"id": "124"}, "IDs differ"),
        ({"issuer": ""}, "issuers"),
        ({"name": "Doe^Joan"}, "names differ"),
        ({"birth_date": "19950101"}, "birth dates differ"),
        ({"name": "^", "birth_date": ""}, "no name or birth date"),
    ],
)
def test_any_doubt_is_a_mismatch(change, words):
    assert words in JANE.mismatch(replace(JANE, **change))


def test_a_study_with_no_birth_date_does_not_join_two_namesakes():
    undated, daughter = replace(JANE, birth_date=""), replace(JANE, birth_date="19950101")
    assert undated.among([JANE, undated]) == {JANE, undated}
    assert undated.among([JANE, undated, daughter]) == {undated}
