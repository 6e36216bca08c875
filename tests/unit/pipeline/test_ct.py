import copy
import json
from dataclasses import replace
from datetime import UTC, datetime

import highdicom as hd
import numpy as np
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from kubnode import parallel as workers
from kubnode.cli.batch import plan_jobs
from kubnode.dicom.read.ct.series import read_series
from kubnode.dicom.read.ct.slices import describe
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.write.origin import is_own_result, is_unedited_segmentation
from kubnode.findings import EarlierResult, KeySlice, Outcome
from kubnode.pipeline import abandon, examine_series, process, process_series, skip
from tests.support.encodings import TRANSCODINGS, as_htj2k
from tests.support.films import changed, radiograph, reread, save
from tests.support.results import Dictated, assert_valid, picture, run
from tests.support.series import (
    CONTRAST_HU,
    ORIENTATIONS,
    Thresholder,
    ct_series,
    enhanced,
    save_series,
    turned,
    with_uids_of,
)

SLICES = ct_series()
MODEL = Thresholder()
NOON = datetime(2025, 1, 2, 12).astimezone().astimezone(UTC)


def uids(result):
    return {name: one.SOPInstanceUID for name, one in result.objects.items()}


def comments(result):
    return result.objects["sc"].ImageComments


@pytest.fixture(scope="module")
def first():
    return process_series(SLICES, MODEL)


@pytest.fixture
def slices():
    return copy.deepcopy(SLICES)


def test_a_series_gets_an_overview_a_key_image_of_each_stone_a_segmentation_and_a_report(first, tmp_path):
    assert set(first.objects) == {"sc", "sc-1", "sc-2", "seg", "sr"}
    assert_valid(first.objects, tmp_path)
    captures = [first.objects[name] for name in ("sc", "sc-1", "sc-2")]
    assert [(one.SeriesInstanceUID, one.InstanceNumber) for one in captures] == [
        (captures[0].SeriesInstanceUID, number) for number in (1, 2, 3)
    ]
    assert len(set(uids(first).values())) == 5
    assert all(is_own_result(reread(one)) and one.PatientID == "TEST-0001" for one in first.objects.values())
    assert is_unedited_segmentation(reread(first.objects["seg"]))


def test_every_object_states_its_slices_and_what_was_not_assessed(first, tmp_path):
    report = run("dsrdump", "+Pl", save(first.objects["sr"], tmp_path / "sr.dcm"))
    for words in (comments(first), first.objects["seg"].ImageComments, report, first.summary()["statement"]):
        assert "20 slices of series 2, 3 mm thick, over 60 mm" in words
        assert "Not assessed: bladder. Obstruction is not assessed." in words
    [evidence] = first.objects["sr"].CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    [listed] = first.objects["seg"].ReferencedSeriesSequence
    for references in (evidence.ReferencedSOPSequence, listed.ReferencedInstanceSequence):
        assert [one.ReferencedSOPInstanceUID for one in references] == [one.SOPInstanceUID for one in SLICES]


def test_the_report_and_the_summary_hold_each_measure_and_the_burden(first, tmp_path):
    content = hd.sr.srread(save(first.objects["sr"], tmp_path / "sr.dcm")).content
    summary = json.loads(json.dumps(first.summary()))
    for group, stone in zip(content.get_volumetric_roi_measurement_groups(), summary["stones"], strict=True):
        measured = {one.name.value: (one.value, one.unit.value) for one in group.get_measurements()}
        assert measured == {
            "103339001": (13, "mm"),
            "118565006": (stone["volume_mm3"], "mm3"),
            "112181": (stone["mean_hu"], "[hnsf'U]"),
            "112180": (stone["max_hu"], "[hnsf'U]"),
            "111012": (90, "%"),
        }
        assert group.finding_sites[0].laterality.meaning.lower() == stone["side"]
    total, *_ = hd.sr.utils.find_content_items(content[0], name=codes.DCM.DerivedImagingMeasurements)[
        0
    ].ContentSequence
    assert not content.get_image_measurement_groups()  # one without an outline would blank OHIF
    assert total.value == summary["burden_mm3"] == sum(stone["volume_mm3"] for stone in summary["stones"])
    assert (summary["modality"], summary["slices"], len(summary["source_uids"])) == ("CT", 20, 20)


@pytest.mark.parametrize(
    "sent",
    [
        lambda: [enhanced(ct_series(orientation=turned(ORIENTATIONS[2], 20)))],
        lambda: [enhanced(SLICES, uid.LegacyConvertedEnhancedCTImageStorage)],
        lambda: ct_series(
            FrameOfReferenceUID=None, SliceThickness=None, InstanceNumber=None, SeriesNumber=None
        ),
    ],
    ids=["enhanced, tilted", "legacy converted", "bare"],
)
def test_other_kinds_of_series_give_valid_objects(sent, tmp_path):
    result = process(save_series(sent(), tmp_path / "in"), MODEL)
    assert [stone.side for stone in result.analysis.stones] == ["left", "right"]
    assert_valid(result.objects, tmp_path)


def test_a_negative_gets_no_segmentation(tmp_path):
    result = process_series(ct_series(range(100, 70, -3), ContrastBolusAgent="APPLIED"), MODEL)
    assert set(result.objects) == {"sc", "sr"}
    assert comments(result).startswith("No stone detected in this series. This does not exclude a stone.")
    assert "The header names contrast, but the model saw none." in comments(result)
    assert_valid(result.objects, tmp_path)


def test_a_classifier_says_stone_present_shows_its_key_slices_and_outlines_nothing(tmp_path):
    model = Thresholder(
        (("stones", ()), ("key_slices", (KeySlice(5, 0.9), KeySlice(14, 0.7))), ("score", 0.9))
    )
    result = process_series(SLICES, model)
    assert set(result.objects) == {"sc", "sc-1", "sc-2", "sr"}
    assert result.objects["sr"].SeriesDescription == "AI research: stone present"
    assert "does not outline" in comments(result)
    assert "without findings" not in str(result.objects["sr"])
    assert [key["image"] for key in result.summary()["key_slices"]] == [6, 15]
    assert result.summary()["burden_mm3"] is None
    assert result.objects["sc-2"].SourceImageSequence[0].ReferencedSOPInstanceUID == SLICES[14].SOPInstanceUID
    assert_valid(result.objects, tmp_path)


@pytest.mark.parametrize("as_if_large", [False, True])
def test_slices_in_any_order_and_any_lossless_syntax_give_the_same_result(
    as_if_large, first, slices, tmp_path, monkeypatch
):
    if as_if_large:  # so that the pixels are read apart from the header
        monkeypatch.setattr("kubnode.dicom.read.files._BULK_BYTES", 100)
    as_htj2k(slices[-1], tmp_path)
    as_htj2k(slices[-2], tmp_path, uid.HTJ2KLosslessRPCL)
    slices[-3].compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    paths = save_series(slices, tmp_path / "in")
    for path, encoding in zip(paths, TRANSCODINGS.values(), strict=False):
        run(*encoding.convert, path, tmp_path / "converted")
        (tmp_path / "converted").replace(path)
    again = process(paths[::-1] + paths[:2], MODEL, ["sr"])
    assert (again.key, again.objects["sr"].SOPInstanceUID) == (first.key, uids(first)["sr"])


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_compressed_enhanced_file_gives_the_volume_of_its_classic_slices(syntax):
    whole = enhanced(SLICES[::-1])
    whole.compress(syntax, generate_instance_uid=False)
    assert (read_series([reread(whole)]).volume.hu == read_series(SLICES).volume.hu).all()


def test_slices_that_other_processes_decode_give_the_same_volume_or_the_same_failure(
    slices, tmp_path, monkeypatch
):
    volume = read_series(slices).volume
    for one in slices:
        one.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    files = save_series(slices, tmp_path)
    monkeypatch.setattr(workers, "WORTH_SHARING_S", -1)
    assert np.array_equal(read_series(files).volume.hu, volume.hu)
    middle = len(slices) // 2
    slices[middle].PixelData = slices[middle].PixelData.replace(b"\xff\xd9", bytes(2))
    with pytest.raises(Unreadable, match="end early"):
        read_series(save_series(slices, tmp_path))


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless])
def test_the_frames_of_an_enhanced_file_are_decoded_by_several_processes(
    slices, syntax, tmp_path, monkeypatch
):
    whole = enhanced(slices)
    volume = read_series([whole]).volume
    whole.compress(syntax, generate_instance_uid=False)
    monkeypatch.setattr(workers, "WORTH_SHARING_S", -1)
    assert np.array_equal(read_series(save_series([whole], tmp_path)).volume.hu, volume.hu)


def test_signed_scaled_and_padded_values_all_come_out_in_hounsfield_units(slices):
    expected = read_series(SLICES).volume.hu.copy()
    stored = (expected[5] // 2).astype(np.int16), (expected[6] + 1024).astype(np.uint16)
    stored[0][0, 0], stored[1][0, 0], expected[5:7, 0, 0] = -2000, 63536, -1024
    for dataset, pixels in zip(slices[5:7], stored, strict=True):
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    changed(slices[5], RescaleSlope=2, RescaleIntercept=0)
    changed(slices[6], PixelPaddingValue=63536)
    changed(slices[7], PixelPaddingValue=1064)  # the body's own value
    assert (read_series(slices).volume.hu == expected).all()


@pytest.mark.parametrize(
    "correction",
    [
        {"PatientID": "OTHER"},
        {"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]},
        {"PixelSpacing": [3, 2]},
        {"RescaleIntercept": -1023},
    ],
    ids=lambda correction: next(iter(correction)),
)
def test_a_corrected_series_makes_a_new_result(correction, first, slices):
    assert process_series([changed(one, **correction) for one in slices], MODEL, ()).key != first.key


def test_late_slices_give_a_new_result_that_says_which_one_it_replaces(first, tmp_path):
    early = process_series(SLICES[:12], MODEL, ["sr"])
    earlier = EarlierResult(early.key, NOON, "1.2.3", frozenset({"sr"}))
    late = process_series(SLICES, MODEL, replaces=[earlier, replace(earlier, key=first.key)])
    assert (uids(late), late.analysis.replaces) == (uids(first), (earlier,))
    assert late.objects["sc"].SeriesDescription == "AI research (revised): 2 stones"
    assert "Replaces the result of 2025-01-02 12:00." in comments(late)
    assert early.objects["sr"].SeriesInstanceUID in comments(late)
    [series] = late.objects["sr"].PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == uids(early)["sr"]
    assert_valid(late.objects, tmp_path)


def test_another_patients_result_is_replaced_only_by_the_same_pixels_and_a_failure_replaces_none(tmp_path):
    path = save(radiograph(picture()), tmp_path / "film.dcm")
    moved = EarlierResult("a", NOON, "1.9", frozenset({"sr"}), process([path], Dictated(), ()).pixels_digest)
    result = process([path], Dictated(), ["sr"], [moved, replace(moved, only_if_pixels="other")])
    assert result.analysis.replaces == (moved,)
    assert "PredecessorDocumentsSequence" not in result.objects["sr"]
    path.write_bytes(path.read_bytes()[:-100])
    damaged = process([path], Dictated(), (), [EarlierResult("a", NOON)]).analysis
    assert (damaged.outcome, damaged.replaces) == (Outcome.FAILED, ())


@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_contrast_phase_that_the_tags_hide_does_not_lose_the_plain_acquisition(in_one_file):
    plain = ct_series(range(0, -54, -3), AcquisitionNumber=1)
    contrast = ct_series(tissue_hu=CONTRAST_HU, AcquisitionNumber=2 if in_one_file else 1)
    result = process_series([enhanced(contrast + plain)] if in_one_file else contrast + plain, MODEL, ())
    assert (result.analysis.outcome, result.summary()["slices"]) == (Outcome.STONES, 18)


@pytest.mark.parametrize(
    "tags",
    [{"orientation": (1, 0, 0, 0, 0, -1)}, {"AcquisitionNumber": 2, "ContrastBolusAgent": "APPLIED"}, {}],
    ids=["coronal", "another phase", "tried first in the same job"],
)
def test_a_series_keeps_its_result_beside_one_that_reuses_its_instance_uids(tags, first, tmp_path):
    second = with_uids_of(SLICES, ct_series(tissue_hu=CONTRAST_HU, SeriesNumber=1, **tags))
    jobs = plan_jobs(save_series(SLICES + second, tmp_path))
    results = [process(job.files, MODEL, ()) for job in jobs if job.choice.stacks]
    assert [one.key for one in results if one.analysis.stones] == [first.key]


@pytest.mark.parametrize("sent", [lambda one: one, lambda one: [enhanced(one)]], ids=["classic", "enhanced"])
def test_patients_whose_ids_differ_only_in_undecodable_bytes_share_no_job(sent, slices, tmp_path):
    datasets = [changed(one, SpecificCharacterSet="ISO_IR 192") for one in sent(slices)]
    paths = []
    for name, patient_id in (("a", b"TEST-\xd5\xc5\xc8\xfd"), ("b", b"TEST-\xd5\xc5\xc8\xfe")):
        for path in save_series(datasets, tmp_path / name):
            path.write_bytes(path.read_bytes().replace(b"TEST-0001", patient_id))
            paths.append(path)
    assert [{file.parent.name for file in job.files} for job in plan_jobs(paths)] == [{"a"}, {"b"}]


class SeesBladderAt(Thresholder):
    def analyze(self, volume):
        covered = volume.corners_mm[:, 2].min() < -30
        return replace(super().analyze(volume), not_assessed=() if covered else ("bladder",))


@pytest.mark.parametrize(
    ("bottom", "model", "number"), [(0, SeesBladderAt(), 3), (-60, SeesBladderAt(), 2), (0, MODEL, 2)]
)
def test_a_longer_reconstruction_gives_the_result_only_if_it_shows_more_of_the_tract(
    bottom, model, number, tmp_path
):
    alike = {"AcquisitionTime": "101010", "SliceThickness": 6}
    soft = ct_series(range(360, bottom, -6), **alike)
    sharp = ct_series(range(360, -120, -6), SeriesNumber=3, ConvolutionKernel="BONE", **alike)
    [job] = [job for job in plan_jobs(save_series(soft + sharp, tmp_path)) if job.choice.stacks]
    expected = process_series(soft if number == 2 else sharp, model, ())
    assert process(job.files, model, ()).key == expected.key


def test_a_whole_reformat_gives_valid_objects_beside_an_original_of_the_upper_half(tmp_path):
    whole = ct_series(range(60, -60, -3), ImageType=["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"])
    result = process_series(ct_series(range(60, 0, -3)) + whole, MODEL)
    assert [stone.side for stone in result.analysis.stones] == ["left", "right"]
    assert_valid(result.objects, tmp_path)


def spoilt(at, **attributes):
    return [
        changed(copy.deepcopy(one), **attributes) if index in at else one for index, one in enumerate(SLICES)
    ]


ELSEWHERE = Thresholder(
    (("outcome", Outcome.SKIPPED), ("stones", ()), ("reason", "Chest."), ("abdominal", False))
)


@pytest.mark.parametrize(
    ("sent", "model", "outcome", "cause", "gets_capture"),
    [
        (lambda: SLICES[:5] + SLICES[6:], MODEL, "skipped", "gaps", True),
        (
            lambda: ct_series([0, *range(-9, -40, -3)], BodyPartExamined="HEAD"),
            MODEL,
            "skipped",
            "gaps",
            False,
        ),
        (lambda: ct_series(tissue_hu=CONTRAST_HU), MODEL, "skipped", "contrast", True),
        (lambda: SLICES, ELSEWHERE, "skipped", "Chest", False),
        (
            lambda: SLICES + ct_series(range(-200, -260, -3), ImageType=["DERIVED", "SECONDARY", "MIP"]),
            ELSEWHERE,
            "skipped",
            "MIP",
            True,
        ),
        (lambda: ct_series(BodyPartExamined="ABDOMEN"), ELSEWHERE, "skipped", "Chest", True),
        (lambda: ct_series(StudyDescription="CT Renal Stone"), ELSEWHERE, "skipped", "Chest", True),
        (
            lambda: ct_series(StudyDescription="CT Chest Abdomen", SeriesDescription="Lung 1.0"),
            ELSEWHERE,
            "skipped",
            "Chest",
            False,
        ),
        (lambda: ct_series(RescaleIntercept=None), MODEL, "skipped", "not Hounsfield", True),
        (lambda: ct_series(PatientAge="006M"), MODEL, "skipped", "children", True),
        (lambda: spoilt([3], PixelData=bytes(10)), MODEL, "failed", "truncated", True),
        (lambda: [changed(enhanced(SLICES), PixelData=bytes(9000))], MODEL, "failed", "truncated", True),
        (lambda: spoilt([3], PatientID="OTHER"), MODEL, "failed", "more than one patient", False),
        (lambda: ct_series(StudyInstanceUID=None), MODEL, "failed", "StudyInstanceUID", False),
    ],
)
def test_an_unanalysed_abdomen_gets_one_capture_and_other_parts_get_nothing(
    sent, model, outcome, cause, gets_capture, tmp_path
):
    result = process_series(sent(), model)
    assert (result.analysis.outcome, cause in result.analysis.reason) == (outcome, True)
    assert list(result.objects) == (["sc"] if gets_capture else [])
    if gets_capture:
        assert "This is not a negative result" in comments(result)
        assert_valid(result.objects, tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless])
def test_pixels_left_on_disk_are_read_later_and_a_file_cut_short_fails(syntax, tmp_path):
    slices = ct_series(shape=(160, 160), spacing=(0.8, 0.8), tissue_hu=40)
    for one, noise in zip(
        slices, np.random.default_rng(0).integers(0, 9, (20, 160, 160), np.uint16), strict=True
    ):
        one.PixelData = (one.pixel_array + noise).tobytes()
    expected = read_series(slices).volume.hu
    if syntax.is_compressed:
        for one in slices:
            one.compress(syntax)
    paths = save_series(slices, tmp_path)
    assert np.array_equal(read_series(paths).volume.hu, expected)
    paths[4].write_bytes(paths[4].read_bytes()[:-2000])
    result = process(paths, MODEL, ["sc"])
    assert (result.analysis.outcome, "truncated" in comments(result)) == (Outcome.FAILED, True)


def test_a_series_that_is_skipped_abandoned_or_has_lost_a_file_still_says_so(first, tmp_path):
    paths = save_series(SLICES, tmp_path)
    results = [skip(paths, MODEL, "A reformat."), abandon(paths, MODEL, "It crashed.")]
    assert abandon(paths[::-1], MODEL, "It crashed.").key == results[1].key
    assert skip(paths, MODEL, "A reformat.", ()).overlay is None
    paths[0].write_text("lost")
    results.append(process(paths, MODEL))
    assert [(one.analysis.outcome, list(one.objects)) for one in results] == [
        (outcome, ["sc"]) for outcome in ("skipped", "failed", "failed")
    ]
    assert len({first.key, *(one.key for one in results)}) == 4
    assert examine_series([], MODEL).analysis.reason == "There are no slices."


def test_real_slices_in_each_lossless_syntax_and_a_real_enhanced_file_are_read(shared_data):
    folder = shared_data / "dicom"
    names = ["bigendianexplicit", "deflatedexplicitvrlittleendian", "implicit", "jpeg2000losslessonly"]
    names += ["jpeglslossless", "jpegprocess14", "jpegprocess14sv1", "littleendianexplicit", "rlelossless"]
    stacked = [
        changed(
            read_file(folder / f"ct-syntax-{name}.dcm"),
            SOPInstanceUID=f"1.{at}",
            ImagePositionPatient=[0, 0, at],
        )
        for at, name in enumerate(names)
    ]
    hu = read_series(stacked).volume.hu
    assert (hu == np.maximum(stacked[0].pixel_array + int(stacked[0].RescaleIntercept), -1024)).all()
    perfusion = describe(read_file(folder / "ct-enhanced-multiframe.dcm"))
    assert [frame.position_mm[2] for frame in perfusion.frames] == [-159, -149]
