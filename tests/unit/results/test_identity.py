import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import config
from pydicom.data import get_charset_files
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import validate_value

from kubnode.imaging import tags
from kubnode.pipeline import process, process_dataset
from kubnode.results.identity import clean_identity
from tests.support import films
from tests.support.films import item, radiograph, reread
from tests.support.results import Dictated, assert_valid, picture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

TYPE_2 = [
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
]
MENDED = [
    "PatientName",
    "ReferringPhysicianName",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "InstitutionName",
]

sloppy_bytes = st.one_of(
    st.binary(max_size=12),
    st.text(max_size=80).map(str.encode),
    st.text("0123456789-.: \\^=YMFmU", max_size=14).map(str.encode),
    st.dates().map(lambda day: day.isoformat().encode()),
    st.times().map(lambda time: time.isoformat().encode()),
)
character_sets = st.sampled_from(["", "ISO_IR 6", "ISO_IR 100", "ISO_IR 192", "\\ISO 2022 IR 87", "nonsense"])


def with_raw(dataset, character_set, raw):
    """As read from a file that holds these bytes."""
    dataset = reread(films.changed(dataset, SpecificCharacterSet=character_set))
    for keyword, value in raw.items():
        dataset[keyword] = RawDataElement(
            Tag(keyword), dictionary_VR(keyword), len(value), value, 0, False, True
        )
    return dataset


def results(dataset):
    objects = process_dataset(dataset, Dictated()).objects
    assert set(objects) == {"sc", "seg", "sr", "gsps"}
    return {kind: reread(one) for kind, one in objects.items()}


@given(character_sets, st.dictionaries(st.sampled_from(MENDED), sloppy_bytes))
def test_cleaning_gives_valid_values_and_a_second_cleaning_changes_nothing(character_set, raw):
    identity = clean_identity(with_raw(radiograph(picture(8, 8)), character_set, raw))
    for element in identity:
        assert element.VM <= 1
        validate_value(element.VR, str(element.value), config.RAISE)
    assert all(keyword in identity for keyword in TYPE_2)
    assert clean_identity(identity) == identity


@settings(max_examples=15)
@given(
    character_sets,
    st.dictionaries(st.sampled_from([*TYPE_2, *MENDED, "SeriesNumber"]), sloppy_bytes, min_size=4),
)
def test_no_header_fails_a_job_and_every_object_has_the_same_identity(character_set, raw):
    raw.pop("PatientAge", None)  # which could make an infant of the patient
    source = with_raw(radiograph(picture(), PatientAge="040Y"), character_set, raw)
    identity = clean_identity(source)
    for result in results(source).values():
        for keyword in TYPE_2:
            assert tags.text(result, keyword) == tags.text(identity, keyword)


@pytest.mark.parametrize(
    ("keyword", "sent", "written"),
    [
        ("PatientSex", "U", ""),
        ("PatientSex", "m", "M"),
        ("PatientBirthDate", "00000000", ""),
        ("PatientBirthDate", "1970-01-01", "19700101"),
        ("StudyDate", "2025.02.30", ""),
        ("StudyTime", "10:10:10", "101010"),
        ("StudyTime", "256100", ""),
        ("PatientAge", "45y", "045Y"),
        ("StudyDescription", "KUB\r\n" + "x" * 80, "KUB " + "x" * 60),
        ("AccessionNumber", "LONGER-THAN-SIXTEEN-01", "LONGER-THAN-SIXTEEN-01"),
        ("PatientID", "12\\34", "12\\34"),
        ("StudyInstanceUID", "1.02.3", "1.02.3"),
    ],
)
def test_sloppy_value_is_mended_but_what_an_archive_files_by_is_kept(keyword, sent, written):
    source = with_raw(radiograph(picture()), "", {keyword: sent.encode()})
    assert {tags.text(result, keyword) for result in results(source).values()} == {written}


def test_missing_and_sloppy_values_give_valid_objects(tmp_path):
    bare = radiograph(picture(), FrameOfReferenceUID="", SeriesNumber=None, **dict.fromkeys(TYPE_2))
    assert_valid(results(bare), tmp_path)
    raw = {
        "PatientSex": b"U",
        "PatientBirthDate": b"1970-01-01",
        "StudyTime": b"10:10:10",
        "SeriesNumber": b"x",
    }
    assert_valid(results(with_raw(radiograph(picture()), "ISO_IR 6", raw)), tmp_path)


def test_issuer_study_and_request_reach_every_object(tmp_path):
    code = item(CodeValue="KUB1", CodingSchemeDesignator="99LOCAL", CodeMeaning="KUB")
    request = item(
        RequestedProcedureID="RP1", ScheduledProcedureStepID="S1", RequestedProcedureCodeSequence=[code]
    )
    universal = {"UniversalEntityID": "1.2.3", "UniversalEntityIDType": "ISO"}
    source = radiograph(
        picture(),
        IssuerOfPatientID="NORTH",
        IssuerOfPatientIDQualifiersSequence=[item(**universal)],
        IssuerOfAccessionNumberSequence=[item(LocalNamespaceEntityID="RIS")],
        OtherPatientIDsSequence=[item(PatientID="OLD-1", IssuerOfPatientID="SOUTH"), item()],
        ProcedureCodeSequence=[code, item(CodeValue="no meaning")],
        RequestAttributesSequence=[request],
        ReferringPhysicianName="Doe^Jo",
    )
    objects = results(source)
    for kind, result in objects.items():
        for keyword in (*TYPE_2, "IssuerOfPatientID", "StudyInstanceUID", "StudyDescription"):
            assert result[keyword].value == source[keyword].value
        assert result.ReferringPhysicianName == "Doe^Jo"
        assert result.IssuerOfPatientIDQualifiersSequence == [item(**universal)]
        assert result.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == "RIS"
        assert [other.PatientID for other in result.OtherPatientIDsSequence] == ["OLD-1"]
        assert result.ProcedureCodeSequence == [code]
        [copy] = result.ReferencedRequestSequence if kind == "sr" else result.RequestAttributesSequence
        assert (copy.RequestedProcedureID, copy.RequestedProcedureCodeSequence) == ("RP1", [code])
    assert_valid(objects, tmp_path)


@pytest.mark.parametrize(
    "sample",
    ["chrH31", "chrH32", "chrI2", "chrX1", "chrX2", "chrRuss", "chrFren", "chrGerm", "chrGreek", "chrArab"],
)
def test_name_survives_in_its_own_script(sample, tmp_path):
    [path] = get_charset_files(f"{sample}.dcm")
    sent = pydicom.dcmread(path)
    raw = {"PatientName": sent.get_item("PatientName").value}
    source = films.save(
        with_raw(radiograph(picture()), sent.SpecificCharacterSet, raw), tmp_path / "film.dcm"
    )
    objects = process([source], Dictated()).objects
    assert not str(sent.PatientName).isascii()
    assert {str(reread(one).PatientName) for one in objects.values()} == {str(sent.PatientName)}
    assert_valid(objects, tmp_path)


@pytest.mark.parametrize("character_set", ["ISO 2022 IR 100", "ISO_IR 6", ""])
def test_latin_name_keeps_its_bytes_whatever_was_declared(character_set):
    source = with_raw(radiograph(picture()), character_set, {"PatientName": b"M\xfcller^J\xfcrg "})
    for result in results(source).values():
        assert result.SpecificCharacterSet == "ISO_IR 100"
        assert result.get_item("PatientName").value == b"M\xfcller^J\xfcrg "
