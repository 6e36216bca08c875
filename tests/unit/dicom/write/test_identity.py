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

from kubnode.dicom import tags
from kubnode.dicom.write.identity import clean_identity
from kubnode.pipeline import process, process_dataset
from tests.support import films
from tests.support.films import item, radiograph, reread
from tests.support.results import Dictated, assert_valid, picture
from tests.support.series import Thresholder, ct_series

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
REPAIRED = [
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


def written(identity):
    """As it comes back from a file."""
    image = radiograph(picture(8, 8), StudyDescription=None)
    image.update(identity)
    return reread(image)


def bytes_of(dataset, keyword):
    return (dataset.get_item(keyword, keep_deferred=True).value or b"").rstrip(b" \0")


def results(dataset):
    objects = process_dataset(dataset, Dictated()).objects
    assert set(objects) == {"sc", "seg", "sr", "gsps"}
    return {kind: reread(one) for kind, one in objects.items()}


@given(st.sampled_from(["", "ISO_IR 100"]), st.dictionaries(st.sampled_from(REPAIRED), sloppy_bytes))
def test_cleaning_gives_valid_values_and_a_second_cleaning_changes_nothing(character_set, raw):
    raw = {keyword: value.replace(b"\x1b", b"") for keyword, value in raw.items()}
    identity = clean_identity(with_raw(radiograph(picture(8, 8)), character_set, raw))
    for element in identity:
        assert element.VM <= 1
        value = element.value.decode("latin-1") if isinstance(element.value, bytes) else str(element.value)
        validate_value(element.VR, value, config.RAISE)
    assert all(keyword in identity for keyword in TYPE_2)
    assert clean_identity(written(identity)) == identity


@settings(max_examples=15)
@given(
    character_sets,
    st.dictionaries(st.sampled_from([*TYPE_2, *REPAIRED, "SeriesNumber"]), sloppy_bytes, min_size=4),
)
def test_no_header_fails_a_job_and_every_object_has_the_same_identity(character_set, raw):
    raw.pop("PatientAge", None)  # which could make an infant of the patient
    source = with_raw(radiograph(picture(), PatientAge="040Y"), character_set, raw)
    identity = written(clean_identity(source))
    for result in results(source).values():
        for keyword in TYPE_2:
            assert bytes_of(result, keyword) == bytes_of(identity, keyword)


@pytest.mark.parametrize(
    ("keyword", "sent", "kept"),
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
def test_sloppy_value_is_repaired_but_what_an_archive_files_by_is_kept(keyword, sent, kept):
    source = with_raw(radiograph(picture()), "", {keyword: sent.encode()})
    assert {tags.text(result, keyword) for result in results(source).values()} == {kept}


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


# Each character set of PS3.3 C.12.1.1.2, with text that is encoded as a device would.
SINGLE_BYTE = {100: "A", 101: "B", 109: "C", 110: "D", 144: "L", 127: "G", 126: "F", 138: "H", 148: "M"}
SINGLE_BYTE |= {203: "b", 166: "T"}
DECLARED = {
    **{f"ISO_IR {number}": b"\xe4\xe5" for number in SINGLE_BYTE},
    **{f"\\ISO 2022 IR {n}": b"\x1b-%b\xe4\xe5" % final.encode() for n, final in SINGLE_BYTE.items()},
    "ISO 2022 IR 100\\ISO 2022 IR 144": b"\xfc\x1b-L\xe4\x1b-A",
    "ISO_IR 13": b"\xd4\xcf\xc0\xde",
    "ISO 2022 IR 13\\ISO 2022 IR 87": b"\xd4\xcf\x1b$B;3ED\x1b(J",
    "\\ISO 2022 IR 87": b"\x1b$B$^$\\=P\x1b(B",  # the bytes of "^", "\\" and "=" are halves of characters
    "\\ISO 2022 IR 87\\ISO 2022 IR 159": b"\x1b$(D0!\x1b(B",
    "\\ISO 2022 IR 149": b"\x1b$)C\xc8\xab",
    "\\ISO 2022 IR 58": b"\x1b$)A\xd5\xc5",
    "ISO_IR 192": "山田".encode(),
    "GB18030": b"\x95\x32\x82\x36\x81\x5c",
    "GBK": b"\xd5\xc5\x81\x5c",
}
MISDECLARED = [
    ("", b"M\xfcller"),
    ("", "山田".encode()),
    ("", b"\x1b$B;3ED\x1b(B"),
    ("ISO_IR 6", b"M\xfcller"),
    ("ISO_IR 192", b"\xc3\xc5\xd5\xef"),
    ("ISO_IR 100", "山田".encode()),
    ("ISO_IR 138", b"\xc0\xff"),
    ("ISO 2022 IR 149", b"\xc8\xab"),
    ("nonsense", b"\xc3\xc5"),
    ("ISO_IR 100", b"a\tb\x01"),
]
TEXTS = ["PatientID", "PatientName", "IssuerOfPatientID", "AccessionNumber", "StudyID"]


def saved_with(dataset, character_set, text, path):
    """`text` is put into the file's own bytes, so that pydicom has no say in it."""
    text += b"1" * (len(text) % 2)
    blank = "#" * len(text)
    other, request = item(PatientID=blank), item(RequestedProcedureID=blank)
    films.changed(dataset, **dict.fromkeys(TEXTS, blank), SpecificCharacterSet=character_set or None)
    films.changed(dataset, OtherPatientIDsSequence=[other], RequestAttributesSequence=[request])
    content = films.save(dataset, path).read_bytes()
    path.write_bytes(content.replace(blank.encode(), text, len(TEXTS) + 2))
    return text


def assert_hold(objects, character_set, text):
    assert {"sc", "seg", "sr"} <= set(objects)
    for result in map(reread, objects.values()):
        assert tags.text(result, "SpecificCharacterSet") == character_set
        assert [bytes_of(result, keyword) for keyword in TEXTS] == [text] * len(TEXTS)
        assert bytes_of(result.OtherPatientIDsSequence[0], "PatientID") == text
        [request] = result.get("ReferencedRequestSequence") or result.RequestAttributesSequence
        assert bytes_of(request, "RequestedProcedureID") == text
        assert bytes_of(result, "SeriesDescription").startswith(b"AI research: ")


@pytest.mark.parametrize(("character_set", "text"), [*DECLARED.items(), *MISDECLARED])
def test_identity_reaches_each_result_as_the_sources_bytes(character_set, text, tmp_path):
    text = saved_with(radiograph(picture()), character_set, text, tmp_path / "film.dcm")
    assert_hold(process([tmp_path / "film.dcm"], Dictated()).objects, character_set, text)


@pytest.mark.parametrize("character_set", ["ISO_IR 192", "\\ISO 2022 IR 87"])
def test_identity_reaches_a_cts_results_as_the_sources_bytes(character_set, tmp_path):
    paths = []
    for number, image in enumerate(ct_series()):
        paths.append(tmp_path / f"{number}.dcm")
        text = saved_with(image, character_set, b"\xc3\xc5\x1b$B;3ED\x1b(B", paths[-1])
    assert_hold(process(paths, Thresholder()).objects, character_set, text)


def test_our_own_text_stays_ascii_under_a_set_that_has_none():
    name = b"\x1b$B;3ED\x1b(B"
    for result in results(with_raw(radiograph(picture()), "ISO 2022 IR 87", {"PatientName": name})).values():
        assert result.SpecificCharacterSet == ["", "ISO 2022 IR 87"]
        assert bytes_of(result, "PatientName") == name
        assert bytes_of(result, "SeriesDescription") == b"AI research: 3 stones"


def test_an_item_keeps_its_own_character_set():
    other = item(SpecificCharacterSet="ISO_IR 144", PatientID="Жук")
    source = radiograph(picture(), SpecificCharacterSet="ISO_IR 100", OtherPatientIDsSequence=[other])
    for result in results(reread(source)).values():
        assert result.OtherPatientIDsSequence[0].PatientID == "Жук"


def test_ids_that_cannot_be_decoded_give_different_results():
    source = radiograph(picture())
    films_ = [with_raw(source, "ISO_IR 192", {"PatientID": each}) for each in (b"\xc3\xc51", b"\xc3\xc61")]
    assert len({process_dataset(film, Dictated(), ()).key for film in films_}) == 2


def test_slices_whose_ids_cannot_be_decoded_are_not_put_together(tmp_path):
    paths = []
    for number, image in enumerate(ct_series()):
        paths.append(tmp_path / f"{number}.dcm")
        saved_with(image, "ISO_IR 192", b"\xc3\xc5" if number < 10 else b"\xc3\xc6", paths[-1])
    assert "more than one patient" in process(paths, Thresholder()).analysis.reason


def test_a_resend_in_another_character_set_is_the_same_result():
    source = radiograph(picture())
    resent = [
        with_raw(source, character_set, {"PatientName": "Müller^Jürg".encode(encoding)})
        for character_set, encoding in (("ISO_IR 100", "latin-1"), ("ISO_IR 192", "utf-8"))
    ]
    assert len({process_dataset(film, Dictated(), ()).key for film in resent}) == 1
