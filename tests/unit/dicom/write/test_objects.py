import re
from dataclasses import replace
from types import SimpleNamespace

import cv2
import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from kubnode.dicom.read.files import read_file
from kubnode.dicom.write.origin import is_own_result, is_unedited_segmentation
from kubnode.dicom.write.references import outline
from kubnode.findings import Certainty, Film
from kubnode.geometry import Mask
from kubnode.pipeline import process, process_dataset
from tests.support import films
from tests.support.encodings import ENCODINGS
from tests.support.films import changed, radiograph, reread
from tests.support.results import STONES, Dictated, assert_valid, disc, picture, run

PICTURE = picture()


def results(source, stones=STONES):
    return {kind: reread(one) for kind, one in process_dataset(source, Dictated(stones)).objects.items()}


@pytest.fixture(scope="module")
def source():
    return radiograph(
        PICTURE,
        (0.4, 0.3),
        inverted=True,
        SeriesNumber=1001,
        PatientName="Müller^Jürg",
        SpecificCharacterSet="ISO_IR 100",
    )


@pytest.fixture(scope="module")
def objects(source):
    return results(source)


def assert_encloses(points, mask):
    """Points are columns and rows, with 0.5 at the centre of the first pixel."""
    assert np.array_equal(points[0], points[-1])
    line = np.asarray(points, dtype=np.float32)
    shape = mask.bottom + 2, mask.right + 2
    depth = [
        cv2.pointPolygonTest(line, (column + 0.5, row + 0.5), False) for row, column in np.ndindex(shape)
    ]
    depth, inside = np.reshape(depth, shape), mask.on(shape)
    assert (depth[inside] >= 0).all()
    assert (depth[~inside] <= 0).all()


@pytest.mark.parametrize("count", [0, 1, 3, 15])
def test_objects_are_valid_for_any_number_of_stones(count, source, tmp_path):
    stones = tuple(
        replace(STONES[n % 3], number=n + 1, source_mask=disc(6 * n, 5 * n, 5)) for n in range(count)
    )
    found = results(source, stones)
    assert list(found) == (["sc", "seg", "sr", "gsps"] if count else ["sc", "sr"])
    assert_valid(found, tmp_path)
    assert not re.search(r"^[WE]: ", run("dsrdump", tmp_path / "sr.dcm"), re.MULTILINE)
    if count:
        assert "Test passed" in run("dcmpschk", tmp_path / "gsps.dcm")


def test_a_possible_stone_is_marked_as_such_in_every_object(source, tmp_path):
    found = results(source, (STONES[0], replace(STONES[1], certainty=Certainty.POSSIBLE)))
    assert_valid(found, tmp_path)
    assert "Test passed" in run("dcmpschk", tmp_path / "gsps.dcm")
    assert {one.SeriesDescription for one in found.values()} == {"AI research: 1 stone, 1 possible"}
    probable, possible = found["seg"].SegmentSequence
    assert possible.SegmentLabel == "Possible stone 2: projects over the left lower ureter"
    assert possible.RecommendedDisplayCIELabValue != probable.RecommendedDisplayCIELabValue
    annotation = found["gsps"].GraphicAnnotationSequence[0]
    closed = [line.GraphicData[:2] == line.GraphicData[-2:] for line in annotation.GraphicObjectSequence]
    assert closed == [True] + [False] * 10
    assert annotation.TextObjectSequence[1].UnformattedTextValue == "2 (possible): at least 5.0 mm"
    tree = run("dsrdump", "+Pl", tmp_path / "sr.dcm")
    assert re.findall(r'"Certainty level"\)=\((\w+)', tree) == ["PROBABLE", "POSSIBLE"]
    assert '"Impression")="8 mm stone projecting over the right kidney.' in tree
    assert '"Findings")="Ureters: no probable stone.' in tree and "XR Abdomen" in tree


def test_every_object_names_the_model_its_limits_and_its_use(objects, source):
    for one in objects.values():
        words = " ".join(str(element.value) for element in one.iterall() if element.VR in ("LT", "ST", "UT"))
        assert "double 1.0" in words
        assert "Research use. Not for diagnosis." in words
        assert "Not assessed: bladder." in words
        assert one.SeriesDescription == "AI research: 3 stones"
        assert one.SeriesNumber > source.SeriesNumber
        assert source.SOPInstanceUID in [element.value for element in one.iterall()]
    assert len({one.SeriesInstanceUID for one in objects.values()}) == 4


def test_segmentation_has_each_stone_on_the_sources_pixels(objects, source):
    seg = hd.seg.Segmentation.from_dataset(objects["seg"])
    masks = seg.get_pixels_by_source_instance([source.SOPInstanceUID])[0]
    for stone in STONES:
        assert np.array_equal(masks[..., stone.number - 1], stone.source_mask.on(PICTURE.shape))
    regions = [segment.AnatomicRegionSequence[0] for segment in objects["seg"].SegmentSequence]
    assert [region.CodeMeaning for region in regions] == ["Kidney", "Ureter", "Bladder"]
    sides = [
        [side.CodeValue for side in region.get("AnatomicRegionModifierSequence", [])] for region in regions
    ]
    assert sides == [[codes.SCT.Right.value], [codes.SCT.Left.value], []]
    assert (seg.SegmentationType, seg.SegmentsOverlap) == ("BINARY", "NO")


def test_overlapping_stones_keep_their_pixels(source):
    seg = results(source, (STONES[0], replace(STONES[1], source_mask=disc(22, 17, 9))))["seg"]
    assert seg.SegmentsOverlap == "YES"
    assert list(seg.pixel_array.sum(axis=(1, 2))) == [STONES[0].source_mask.area] * 2


@pytest.mark.parametrize("count", [1, 3])
def test_segmentation_has_what_ohif_and_weasis_look_for(count, source):
    seg = results(source, STONES[:count])["seg"]
    [shared] = seg.SharedFunctionalGroupsSequence
    assert shared.PlaneOrientationSequence[0].ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    assert shared.PixelMeasuresSequence[0].PixelSpacing == [0.4, 0.3]
    assert "SegmentIdentificationSequence" not in shared
    assert "FrameOfReferenceUID" not in seg
    for number, frame in enumerate(seg.PerFrameFunctionalGroupsSequence, start=1):
        assert frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number
        assert (
            frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
            == source.SOPInstanceUID
        )


def test_report_has_a_group_for_each_stone(objects):
    groups = hd.sr.ComprehensiveSR.from_dataset(objects["sr"]).content.get_planar_roi_measurement_groups()
    for group, stone, segment in zip(groups, STONES, objects["seg"].SegmentSequence, strict=True):
        assert group.tracking_uid == segment.TrackingUID
        assert group.finding_type.value == "56381008"
        assert_encloses(group.roi.value, stone.source_mask)
    sites = [group.finding_sites[0] for group in groups]
    assert [site.value for site in sites] == [codes.SCT.Kidney, codes.SCT.Ureter, codes.SCT.Bladder]
    assert [site.laterality for site in sites] == [codes.SCT.Right, codes.SCT.Left, None]
    assert sites[1].topographical_modifier == codes.SCT.Distal
    assert [(one.name, one.value, one.unit.value) for one in groups[0].get_measurements()] == [
        (codes.SCT.LongAxis, 8.1, "mm"),
        (codes.SCT.ShortAxis, 6.0, "mm"),
        (codes.DCM.CertaintyOfFinding, 97.0, "%"),
    ]
    assert groups[1].get_measurements()[0].name.meaning == "Long axis (at least)"
    assert "at least 5.0 mm" in groups[1][0].ContentSequence[-1].TextValue


def test_negative_report_does_not_exclude_a_stone(source, tmp_path):
    dump = run("dsrdump", "+Pl", films.save(results(source, ())["sr"], tmp_path / "sr.dcm"))
    assert codes.DCM.AllAlgorithmsSucceededWithoutFindings.value in dump
    assert "No stone detected on this image. This does not exclude a stone. Not assessed: bladder." in dump


def test_no_spacing_gives_no_millimetres(tmp_path):
    found = results(radiograph(PICTURE, None))
    assert_valid(found, tmp_path)
    for one in found.values():
        assert not any(element.keyword == "PixelSpacing" for element in one.iterall())
        assert not re.search(r"\bmm\b", str(one))


def test_every_object_says_why_a_spacing_gave_no_sizes(source):
    why, unsized = "No sizes: the pixel spacing cannot be true.", Dictated().analyze(Film(PICTURE, None))
    analysis = replace(unsized, size_objection=why)
    model = SimpleNamespace(identity=analysis.model, analyze=lambda _: analysis)
    result = process_dataset(source, SimpleNamespace(kub=model))
    assert result.summary()["size_objection"] == why
    assert len(result.objects) == 4
    for one in result.objects.values():
        assert any(why in element.value for element in one.iterall() if element.VR in ("LT", "ST", "UT"))
        assert not any(element.keyword == "PixelSpacing" for element in one.iterall())


def test_outline_of_one_pixel_is_its_square():
    points = outline(Mask(3, 5, np.ones((1, 1), dtype=bool)))
    assert {tuple(point) for point in points} == {(5, 3), (6, 3), (6, 4), (5, 4)}


def test_outline_of_a_large_ragged_stone_stays_short():
    ragged = disc(0, 0, 900).pixels & (np.random.default_rng(0).random((900, 900)) < 0.7)
    assert len(outline(Mask(0, 0, ragged))) < 2000


def test_presentation_state_outlines_and_labels_each_stone(objects):
    [annotation] = objects["gsps"].GraphicAnnotationSequence
    for graphic, stone in zip(annotation.GraphicObjectSequence, STONES, strict=True):
        assert_encloses(np.reshape(graphic.GraphicData, (-1, 2)), stone.source_mask)
    labels = [text.UnformattedTextValue for text in annotation.TextObjectSequence[:3]]
    assert labels == ["1: 8.1 mm", "2: at least 5.0 mm", "3: 12.0 mm"]
    assert objects["gsps"].DisplayedAreaSelectionSequence[0].PresentationPixelAspectRatio == [4, 3]


@pytest.mark.parametrize(
    "name", ["plain", "MONOCHROME1, 15 bits", "signed MONOCHROME1", "rescale", "Modality LUT", "VOI LUT"]
)
def test_film_looks_the_same_through_the_presentation_state(name, tmp_path):
    path = ENCODINGS[name].write(PICTURE, 0.4, tmp_path / "film.dcm")
    state = films.save(process([path], Dictated()).objects["gsps"], tmp_path / "gsps.dcm")
    run("dcmp2pgm", "-p", state, path, tmp_path / "shown.pgm")
    shown = cv2.imread(str(tmp_path / "shown.pgm"), cv2.IMREAD_GRAYSCALE)
    assert np.abs(shown / 255 - PICTURE).max() < 0.02


def test_presentation_state_keeps_the_films_window():
    state = results(radiograph(PICTURE, WindowCenter=900, WindowWidth=700, VOILUTFunction="SIGMOID"))["gsps"]
    [voi] = state.SoftcopyVOILUTSequence
    assert (voi.WindowCenter, voi.WindowWidth, voi.VOILUTFunction) == (900, 700, "SIGMOID")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({}, "NO"), ({"BurnedInAnnotation": "YES"}, "YES"), ({"sop_class": films.SC}, None)],
)
def test_capture_claims_no_burned_in_text_only_where_the_film_has_none(attributes, expected):
    assert results(radiograph(PICTURE, **attributes))["sc"].get("BurnedInAnnotation") == expected


def test_lossy_history_is_passed_on(tmp_path):
    found = results(radiograph(PICTURE, LossyImageCompression="01"))
    assert found["sc"].LossyImageCompression == found["seg"].LossyImageCompression == "01"
    assert_valid(found, tmp_path)


RENUMBERED = {"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(None)}
RENAMED = dict.fromkeys(
    ("Manufacturer", "ManufacturerModelName", "SecondaryCaptureDeviceManufacturerModelName"), "PACS"
)
STRIPPED = dict.fromkeys(("DerivationDescription", "ImageComments", "SeriesDescription"))
RETYPED = {"ImageType": ["DERIVED", "SECONDARY"]}


@pytest.mark.parametrize(
    "changes",
    [
        RENAMED | STRIPPED | RETYPED,
        RENUMBERED | STRIPPED | RETYPED,
        RENUMBERED | RENAMED | RETYPED,
        RENUMBERED | RENAMED | STRIPPED,
    ],
)
def test_own_capture_is_known_by_any_one_mark(changes, objects):
    assert is_own_result(changed(reread(objects["sc"]), **changes))


def test_all_objects_and_copies_made_from_them_are_ours_but_no_film_is(objects, source):
    assert all(map(is_own_result, objects.values()))
    copied = [films.item(ReferencedSOPInstanceUID=objects["sc"].SOPInstanceUID)]
    assert is_own_result(radiograph(PICTURE, sop_class=films.SC, SourceImageSequence=copied))
    assert not is_own_result(source)
    assert not is_own_result(radiograph(PICTURE, Manufacturer="kubnode", **RENUMBERED))
    assert not is_own_result(films.item(SOPInstanceUID="2.25." + "9" * 39))


@pytest.mark.parametrize("count", [1, 3])
def test_corrected_segmentation_is_told_from_an_unedited_one(count, source, tmp_path):
    path = films.save(
        changed(results(source, STONES[:count])["seg"], **RENUMBERED, **STRIPPED), tmp_path / "a.dcm"
    )
    run("dcmconv", "+ti", path, tmp_path / "b.dcm")
    assert is_unedited_segmentation(read_file(tmp_path / "b.dcm"))
    corrected = read_file(path)
    corrected.PixelData = b"\x01" + corrected.PixelData[1:]
    assert not is_unedited_segmentation(corrected)
