import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid

from kubnode.findings import Analysis, Outcome
from kubnode.pipeline import abandon, examine_film, process, process_dataset
from kubnode.pipeline.models import Models
from tests.support import films
from tests.support.encodings import ENCODINGS, TRANSCODINGS
from tests.support.films import changed, radiograph, reread
from tests.support.results import IDENTITY, Dictated, assert_valid, picture, run

SOURCE = radiograph(picture())


def uids(result):
    return {kind: (one.SeriesInstanceUID, one.SOPInstanceUID) for kind, one in result.objects.items()}


@pytest.fixture(scope="module")
def first():
    return process_dataset(SOURCE, Dictated())


@pytest.fixture
def path(tmp_path):
    return films.save(SOURCE, tmp_path / "film.dcm")


@pytest.mark.parametrize("name", TRANSCODINGS)
def test_transcoded_resend_makes_no_second_result(name, first, path, tmp_path):
    run(*TRANSCODINGS[name].convert, path, tmp_path / "resent.dcm")
    again = process([tmp_path / "resent.dcm"], Dictated())
    assert (again.key, uids(again)) == (first.key, uids(first))


@pytest.mark.parametrize(
    "correction",
    [
        {"PatientID": "OTHER"},
        {"IssuerOfPatientID": "SOUTH"},
        {"PatientName": "Other^Name"},
        {"AccessionNumber": "A2"},
        {"StudyInstanceUID": "1.2.3"},
        {"SOPInstanceUID": "1.2.3"},
        {"PatientOrientation": ["R", "F"]},
        {"ImagerPixelSpacing": [0.3, 0.3]},
        {"ViewPosition": "LL"},
        {"PixelData": SOURCE.pixel_array[::-1].tobytes()},
    ],
    ids=lambda correction: next(iter(correction)),
)
def test_corrected_resend_makes_a_new_result(correction, first):
    corrected = process_dataset(changed(reread(SOURCE), **correction), Dictated(), ["sc"])
    assert not set(uids(corrected)["sc"]) & set(uids(first)["sc"])


@pytest.mark.parametrize("change", [{"digest": "e" * 64}, {"threshold": 0.4}])
def test_another_model_or_threshold_makes_a_new_result(change, first):
    assert process_dataset(SOURCE, Dictated(identity=replace(IDENTITY, **change)), ()).key != first.key


def test_only_the_kinds_asked_for_are_made(first):
    result = process_dataset(SOURCE, Dictated(), ["sr"])
    assert uids(result) == {"sr": uids(first)["sr"]}


def test_summary_has_the_documented_keys_and_no_patient_detail(first):
    summary = json.loads(json.dumps(first.summary()))
    expected = {
        "modality": "CR",
        "series_uid": SOURCE.SeriesInstanceUID,
        "source_uids": [SOURCE.SOPInstanceUID],
        "outcome": "stones",
        "reason": None,
        "not_assessed": ["bladder"],
        "size_basis": "detector",
        "size_objection": None,
    }
    assert summary.items() >= expected.items()
    stone = {"number": 1, "side": "right", "site": "kidney", "long_axis_mm": 8.1, "score": 0.97}
    assert summary["stones"][0].items() >= (stone | {"row": 24, "column": 19}).items()
    assert summary["stones"][1]["level"] == "lower"
    assert SOURCE.PatientID not in str(summary)


CUT = {"PixelData": SOURCE.PixelData[:1000]}


@pytest.mark.parametrize(
    ("attributes", "looks_abdominal", "outcome", "gets_capture"),
    [
        ({}, False, "skipped", False),
        ({"ViewPosition": "LL"}, True, "skipped", True),
        ({"ViewPosition": "LL"}, False, "skipped", False),
        ({"ViewPosition": "LL", "BodyPartExamined": "ABDOMEN"}, False, "skipped", True),
        ({"sop_class": films.FOR_PROCESSING, "BodyPartExamined": "CHEST"}, True, "skipped", True),
        (CUT, True, "failed", True),
        (CUT | {"BodyPartExamined": "CHEST"}, True, "failed", False),
        (CUT | {"BodyPartExamined": "CHEST", "SeriesDescription": "KUB supine"}, True, "failed", True),
        ({"SOPClassUID": uid.MRImageStorage, "BodyPartExamined": "ABDOMEN"}, True, "skipped", False),
        ({"StudyInstanceUID": None}, True, "failed", False),
    ],
)
def test_unanalysed_abdomen_gets_one_capture_and_other_parts_get_nothing(
    attributes, looks_abdominal, outcome, gets_capture, tmp_path
):
    result = process_dataset(radiograph(picture(), **attributes), Dictated(abdominal=looks_abdominal))
    assert (result.analysis.outcome, result.analysis.stones) == (outcome, ())
    assert list(result.objects) == (["sc"] if gets_capture else [])
    if gets_capture:
        assert result.objects["sc"].SeriesDescription == "AI research: not analysed"
        assert result.analysis.reason in result.objects["sc"].ImageComments
        assert_valid(result.objects, tmp_path)


def test_truncated_compressed_film_still_gets_its_capture(tmp_path):
    path = ENCODINGS["JPEG-LS"].write(picture(), 0.4, tmp_path / "film.dcm")
    path.write_bytes(path.read_bytes()[:-500])
    result = process([path], Dictated())
    assert "truncated" in result.analysis.reason
    assert result.objects["sc"].PatientID == SOURCE.PatientID


def test_own_capture_is_never_analysed(first):
    result = process_dataset(reread(first.objects["sc"]), Dictated())
    assert (result.analysis.outcome, result.objects) == (Outcome.SKIPPED, {})
    assert "own results" in result.analysis.reason


def test_abandoned_job_gets_a_capture_under_a_key_of_its_own(first, path, tmp_path):
    result = abandon([path], Dictated(), "The decoder crashed.")
    assert (result.analysis.outcome, result.analysis.reason) == (Outcome.FAILED, "The decoder crashed.")
    assert list(result.objects) == ["sc"]
    assert result.key != first.key
    assert abandon([tmp_path / "gone.dcm"], Dictated(), "The decoder crashed.").objects == {}


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "empty"), (b"hello", "not DICOM")]
)
def test_file_that_is_no_dicom_fails_with_the_cause(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    analysis = process([tmp_path / "file"], Dictated()).analysis
    assert analysis.outcome is Outcome.FAILED
    assert cause in analysis.reason


def test_examination_stops_before_encoding_and_keeps_the_film():
    result = examine_film(SOURCE, Dictated())
    assert result.film.shape == (SOURCE.Rows, SOURCE.Columns)
    assert examine_film(radiograph(picture(), **CUT), Dictated()).film is None


def test_sloppy_header_puts_no_patient_detail_in_a_warning(path):
    path.write_bytes(
        path.read_bytes().replace(b"Test^Film", b"Test\x1b$Zlm").replace(b"19700101", b"1970-1-1")
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert process([path], Dictated()).analysis.outcome is Outcome.STONES
    assert not caught


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), cut=st.booleans())
def test_damaged_header_is_an_outcome_and_never_an_exception(seed, cut, tmp_path):
    source = changed(
        reread(SOURCE), **dict.fromkeys(("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"), "1.2")
    )
    content = bytearray(films.save(source, tmp_path / "film.dcm").read_bytes())
    rng, header_bytes = np.random.default_rng(seed), len(content) - len(SOURCE.PixelData)
    for place in rng.integers(128, header_bytes, size=2):
        content[place] = rng.integers(256)
    (tmp_path / "film.dcm").write_bytes(content[: rng.integers(header_bytes)] if cut else content)
    result = process([tmp_path / "film.dcm"], Dictated(()), ["sr"])
    assert result.analysis.reason or not cut
    json.dumps(result.summary())
    for one in result.objects.values():
        films.save(one, tmp_path / "result.dcm")


@pytest.mark.parametrize(("part", "kinds"), [("ABDOMEN", {"sc"}), ("CHEST", set()), ("", set())])
def test_a_film_whose_header_says_abdomen_is_never_passed_over_in_silence(part, kinds):
    class SeesNoAbdomen:
        identity = IDENTITY

        def analyze(self, film):
            return Analysis(Outcome.SKIPPED, IDENTITY, reason="No abdomen.", abdominal=False)

    source = radiograph(picture())
    source.BodyPartExamined, source.SeriesDescription = part, ""
    assert set(process_dataset(source, Models(SeesNoAbdomen, None)).objects) == kinds
