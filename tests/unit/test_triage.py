from datetime import date

import pytest

from kubnode.config import NodeSettings
from kubnode.service.triage import subject_of, terms_for
from tests.support.films import item

TODAY = date(2026, 3, 31)
NODE = NodeSettings(max_study_age_days=30)


def test_current_studies_go_first_and_among_each_a_film_before_a_ct():
    order = [("20260331", False), ("20260330", True), ("20260315", False), ("20260315", True)]
    assert [terms_for(item(StudyDate=day), NODE, TODAY, is_ct=ct).priority for day, ct in order] == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("dates", "skipped"),
    [
        ({"StudyDate": "20260301"}, False),
        ({"StudyDate": "20260228"}, True),
        ({"StudyDate": "2020-01-01"}, True),
        ({"StudyDate": "", "SeriesDate": "20200101"}, True),
        ({"StudyDate": "00000000"}, False),
        ({"StudyDate": "20270101"}, False),
        ({}, False),
    ],
)
def test_only_a_study_that_is_known_to_be_too_old_is_skipped(dates, skipped):
    assert bool(terms_for(item(**dates), NODE, TODAY, is_ct=False).skip) is skipped
    assert terms_for(item(**dates), NodeSettings(), TODAY, is_ct=False).skip is None


def test_any_difference_of_identity_files_an_image_apart():
    base = {"StudyInstanceUID": "1.2", "PatientID": "7", "PatientName": "A^B", "PatientBirthDate": "19700101"}
    changes = [{}, *({keyword: "19800101"} for keyword in [*base, "IssuerOfPatientID"])]
    assert len({subject_of(item(**base | change)).filing for change in changes}) == len(changes)
    assert subject_of(item(**base | {"PatientName": "A^B^^"})).filing == subject_of(item(**base)).filing


def test_a_senders_text_is_made_fit_for_any_database():
    subject = subject_of(item(PatientID="a\0b\nc", AccessionNumber="9" * 5000))
    assert (subject.patient_id, len(subject.accession_number)) == ("a b c", 256)
