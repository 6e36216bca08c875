"""The ORU^R01, as hl7apy validates it and python-hl7 reads it, and what each answer to it means."""

from io import BytesIO

import hl7
import pydicom
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from kubnode.dicom.net.scu import StoreOutcome
from kubnode.hl7 import mllp
from kubnode.hl7.message import CannotBeFiled, encode_message
from kubnode.report.dictation import report_text
from tests.support.ris import Ris, observations, report

STONE = {
    **{"number": 1, "side": "left", "site": "ureter", "level": "lower", "certainty": "probable"},
    **{"long_axis_mm": 12.6, "volume_mm3": 410.5, "mean_hu": 812, "score": 0.93, "cut_by_edge": True},
}
CT = {
    **{"outcome": "stones", "stones": [STONE], "not_assessed": [], "slices": 90, "series_uid": "1.2.3.4"},
    **{"size_basis": "calibrated", "side_basis": "tag"},
    "model": {"name": "a|b", "version": "1", "threshold": 0.5},
}
HEADER = {"PatientID": "P1", "PatientName": "Doe^Jane^Q^Dr^Jr", "AccessionNumber": "A1"}


def header(**values):
    """As read from a file with these bytes."""
    elements = sorted((pydicom.tag.Tag(key), value) for key, value in (HEADER | values).items())
    content = b""
    for tag, value in elements:
        value = value if isinstance(value, bytes) else value.encode()
        value += b" " * (len(value) % 2)
        content += tag.group.to_bytes(2, "little") + tag.element.to_bytes(2, "little")
        content += len(value).to_bytes(4, "little") + value
    return pydicom.filereader.read_dataset(BytesIO(content), True, True)


def encoded(entries=(CT,), **values):
    text = encode_message(header(**values), entries, sender="KUBNODE", control_id="id-1")
    assert parse_message(text, validation_level=VALIDATION_LEVEL.STRICT).validate()
    return hl7.parse(text)


def test_a_message_is_preliminary_research_with_the_patient_the_order_the_text_and_the_values():
    message = encoded(PatientBirthDate="19600229", PatientSex="F", StudyDate="20270104", StudyTime="0912")
    assert str(message.segment("PID")) == "PID|1||P1||Doe^Jane^Q^Jr^Dr||19600229|F"
    assert [message[f"OBR.F{n}"] for n in (3, 7, 18, 25)] == ["A1", "202701040912", "A1", "P"]
    assert (message["MSH.F12"], message["MSH.F18"]) == ("2.5", "UNICODE UTF-8")
    assert {str(each[11]) for each in message.segments("OBX")} == {"P"}
    assert "Research use" in report(message).splitlines()[0]
    assert report(message).endswith(report_text(CT))
    assert "|NM|long_axis_mm^Long axis^99KUBNODE|1.1|12.6|mm^^UCUM||>|||P" in str(message)
    assert [observations(message, key) for key in ("side", "mean_hu")] == [["left"], ["812"]]


def test_a_kidney_with_many_stones_is_reported_whole_in_lines_that_hl7_allows():
    stone = STONE | {"site": "kidney", "level": None, "axial_mm": 9, "craniocaudal_mm": 12, "image": 39}
    entry = CT | {"stones": [stone | {"number": number} for number in range(1, 10)]}
    assert max(map(len, report_text(entry).splitlines())) > 199
    assert report(encoded([entry])).replace(";\n", "; ").endswith(report_text(entry))


@pytest.mark.parametrize("text", ["a|b^c&d~e", "a\\F\\b", "\\", "\\\\E\\", "\\X0D\\", "\\.br\\", "\\H\\x"])
def test_an_identifier_with_delimiters_is_read_back_as_it_was(text):
    message = encoded([], PatientID=text, AccessionNumber=text, IssuerOfPatientID=text)
    assert [message[key] for key in ("PID.F3.R1.C1", "OBR.F3", "OBR.F18")] == [text] * 3
    assert text in [message["PID.F3.R1.C4.S1"] or message["PID.F3.R1.C4.S2"]]


def test_a_name_cannot_add_a_segment_or_end_the_block():
    message = encoded([], PatientName="Doe\rPID|2\x1c\r^Jane")
    assert len(message.segments("PID")) == 1 and "\x1c" not in str(message)


@pytest.mark.parametrize(
    ("terms", "codec", "text"),
    [("ISO_IR 100", "latin-1", "Mü1"), ("ISO_IR 144", "iso8859-5", "Жд1"), ("GB18030", "gb18030", "王1")],
)
def test_text_in_any_character_set_goes_as_unicode(terms, codec, text):
    content = text.encode(codec)
    message = encoded([], SpecificCharacterSet=terms, PatientID=content, PatientName=content)
    assert (message["PID.F3"], message["PID.F5"]) == (text, text)


@pytest.mark.filterwarnings("ignore:Failed to decode")
@pytest.mark.parametrize("key", ["PatientID", "AccessionNumber", "IssuerOfPatientID"])
@pytest.mark.parametrize("content", [b"P\xe91", b"P\t1", b'""', b"P" * 200])
def test_an_identifier_that_would_have_to_be_changed_gives_no_message(key, content):
    with pytest.raises(CannotBeFiled) as error:
        encoded([], SpecificCharacterSet="ISO_IR 192", **{key: content})
    assert "PP" not in str(error.value)


def test_a_message_needs_a_patient_id_but_no_name_or_accession_number():
    assert encoded(PatientName="", AccessionNumber="")["PID.F3"] == "P1"
    with pytest.raises(CannotBeFiled, match="no patient ID"):
        encoded(PatientID="")


def test_a_long_issuer_is_kept_whole():
    issuer = "General Hospital of the North"
    assert encoded([], IssuerOfPatientID=issuer)["PID.F3.R1.C4.S2"] == issuer


def ack(*segments):
    return b"\x0bMSH|^~\\&|RIS\r" + b"\r".join(segments) + b"\x1c\r"


@pytest.mark.parametrize(
    ("answer", "outcome", "words"),
    [
        *((answer, "STORED", "") for answer in ("AA", "CA", "pieces")),
        ("AE", "REFUSED", "AE (application error)"),
        ("CR", "REFUSED", "CR"),
        ("AR", "LATER", "AR (application reject)"),
        ("CE", "LATER", "CE"),
        (ack(b"MSA|AR|id-1|Doe", b"ERR|||203^Doe"), "REFUSED", "error 203"),
        (ack(b"MSA|AE||Doe"), "REFUSED", "AE"),
        (ack(b"MSA|AA|"), "LATER", "another message"),
        ("other ID", "LATER", "another message"),
        (b"\x0bhello\x1c\r", "LATER", "not an HL7 ACK"),
        ("close", "LATER", "lost"),
        ("silence", "LATER", "no ACK"),
    ],
)
def test_the_answer_settles_the_message(answer, outcome, words, monkeypatch):
    if answer == "silence":
        monkeypatch.setattr(mllp, "ACK_TIMEOUT_S", 0.2)
    with Ris(answer) as ris:
        response = mllp.MllpSender("127.0.0.1", ris.port).send(str(encoded([])), "id-1")
    assert response.outcome is StoreOutcome[outcome]
    assert words in (response.detail or "") and "Doe" not in (response.detail or "")
    is_acknowledged = outcome == "STORED" or "answered" in response.detail
    assert isinstance(response, mllp.Unanswered) != is_acknowledged
