from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubnode.datasets import Case, DatasetError, Label, split_by_patient
from tests.support.datasets import read, texture, write_films, write_picture


def cases_of(patients, label=Label.NORMAL):
    return [Case(f"{label}{n}", Path(), label, (1, 1), patient) for n, patient in enumerate(patients)]


def patients_of(cases):
    return {case.patient.lower() for case in cases if case.patient}


patient_lists = st.lists(st.none() | st.sampled_from("abcdefgABC"), max_size=20)


@given(patient_lists, patient_lists, st.floats(0.01, 0.99), st.integers())
def test_no_patient_is_on_both_sides_and_neither_side_is_empty(stones, normals, share, seed):
    cases = cases_of(stones, Label.STONE) + cases_of([*normals, "y", "z"])
    training, validation = split_by_patient(cases, share, seed)
    assert sorted(case.name for case in training + validation) == sorted(case.name for case in cases)
    assert patients_of(training) and patients_of(validation)
    assert not patients_of(training) & patients_of(validation)
    assert all(case.patient for case in validation)
    assert split_by_patient(cases[::-1], share, seed) == (training[::-1], validation[::-1])


def test_each_kind_is_shared_out_and_the_seed_matters():
    cases = cases_of(map(str, range(10)), Label.STONE) + cases_of(map(str, range(10, 100)))
    validation = split_by_patient(cases, 0.2, seed=1)[1]
    assert [case.label for case in validation] == [Label.STONE] * 2 + [Label.NORMAL] * 18
    assert split_by_patient(cases, 0.2, seed=2)[1] != validation
    assert split_by_patient(cases, 0, seed=1) == (cases, [])


def test_without_any_patient_the_split_is_by_film():
    assert len(split_by_patient(cases_of([None] * 10), 0.3, seed=0)[1]) == 3


def test_patient_whom_a_spreadsheet_took_for_a_number_is_still_one_patient():
    assert len({case.group for case in cases_of(["01007", "1007", "1007.0", "1,007", "1\xa0007"])}) == 1
    assert len({case.group for case in cases_of(["1007", "100.7", "10070", "P1007"])}) == 4


def test_one_patient_cannot_be_split():
    with pytest.raises(DatasetError, match="all of its films are of one patient"):
        split_by_patient(cases_of(["ANONYMOUS"] * 5), 0.2, seed=0)


def test_film_and_its_jpeg_export_are_never_on_both_sides(tmp_path):
    write_films(tmp_path, *(f"normal/{n}.png" for n in range(6)))
    write_picture(tmp_path / "normal/export.jpg", texture("normal/0.png"), quality=80)
    cases = list(read(tmp_path).values())
    for seed in range(20):
        validation = {case.name for case in split_by_patient(cases, 0.4, seed)[1]}
        assert validation
        assert ("normal/0.png" in validation) == ("normal/export.jpg" in validation)
    with pytest.raises(DatasetError, match="has a copy among the training films"):
        split_by_patient([cases[0], cases[-1]], 0.4, seed=0)
