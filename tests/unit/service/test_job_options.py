from datetime import date

import pytest
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from kubnode.config import NodeSettings
from kubnode.service.headers import job_options, patient_study_of
from tests.support.films import item

TODAY = date(2026, 3, 31)
NOW, OLD = "20260331", "20260219"
NODE = NodeSettings(max_study_age_days=30)


def test_current_studies_go_first_and_among_each_a_film_before_a_ct():
    order = [("20260331", False), ("20260330", True), ("20260315", False), ("20260315", True)]
    assert [job_options(item(StudyDate=day), NODE, TODAY, is_ct=ct).priority for day, ct in order] == [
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
        ({"StudyDate": OLD, "AcquisitionDate": NOW}, False),
        ({"StudyDate": OLD, "AcquisitionDateTime": f"{NOW}0930+0100"}, False),
        ({"StudyDate": OLD, "SeriesDate": NOW, "ContentDate": NOW}, False),
        ({"StudyDate": OLD, "ContentDate": NOW, "ImageType": ["ORIGINAL", "PRIMARY"]}, False),
        ({"StudyDate": NOW, "AcquisitionDate": "19000101"}, False),
        ({"StudyDate": OLD, "AcquisitionDate": OLD, "SeriesDate": NOW, "ContentDate": NOW}, True),
        ({"StudyDate": OLD, "SeriesDate": OLD, "ContentDate": NOW}, True),
        ({"StudyDate": OLD, "ContentDate": NOW, "InstanceCreationDate": NOW}, True),
        ({"StudyDate": OLD, "SeriesDate": NOW, "ImageType": ["DERIVED", "SECONDARY"]}, True),
        ({"StudyDate": OLD, "AcquisitionDate": NOW, "ConversionType": "DF"}, True),
    ],
)
def test_only_a_study_that_is_known_to_be_too_old_is_skipped(dates, skipped):
    assert bool(job_options(item(**dates), NODE, TODAY, is_ct=False).skip) is skipped
    assert job_options(item(**dates), NodeSettings(), TODAY, is_ct=False).skip is None


def test_any_difference_of_identity_files_an_image_apart():
    base = {"StudyInstanceUID": "1.2", "PatientID": "7", "PatientName": "A^B", "PatientBirthDate": "19700101"}
    changes = [{}, *({keyword: "19800101"} for keyword in [*base, "IssuerOfPatientID"])]
    assert len({patient_study_of(item(**base | change)).filing for change in changes}) == len(changes)
    assert (
        patient_study_of(item(**base | {"PatientName": "A^B^^"})).filing
        == patient_study_of(item(**base)).filing
    )


def test_a_senders_text_is_made_fit_for_any_database():
    subject = patient_study_of(item(PatientID="a\0b\nc", AccessionNumber="9" * 5000))
    assert (subject.patient_id, len(subject.accession_number)) == (r"a\x00b\x0ac", 256)


def sent(patient_id, character_set="ISO_IR 192"):
    header = item(SpecificCharacterSet=character_set)
    header["PatientID"] = RawDataElement(Tag("PatientID"), "LO", len(patient_id), patient_id, 0, False, True)
    return patient_study_of(header)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_two_ids_never_become_one():
    ids = [b"A", b"A=", b"A^", b"\0A", b"A B", b"A\tB", b"A\nB", b"A\0B", b"A\xc2\xa0B", b"A\xa0B", b"A\xa1B"]
    ids += [b"A\xef\xbf\xbdB", rb"A\xa0B", rb"A\x09B", rb"A\x5cx09B", b"9" * 300 + b"1", b"9" * 300 + b"2"]
    subjects = list(map(sent, ids))
    assert len({one.patient_id for one in subjects}) == len({one.filing for one in subjects}) == len(ids)
    assert all(one.patient_id.isprintable() and len(one.patient_id) <= 256 for one in subjects)


@pytest.mark.parametrize(
    ("character_set", "patient_id"),
    [("ISO_IR 192", "张1".encode()), ("GB18030", b"\xd5\xc51 "), ("\\ISO 2022 IR 58", b"\x1b$)A\xd5\xc51 ")],
)
def test_a_sound_id_is_stored_as_a_user_types_it(character_set, patient_id):
    assert sent(patient_id, character_set).patient_id == "张1"
