"""In any orientation and order of slices, each result puts each stone where it is in the patient."""

import random
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from kubnode.dicom.read.ct.series import read_series
from kubnode.pipeline import process_series
from kubnode.report.pictures import ct, style
from kubnode.report.pictures.page import GUTTER
from tests.support.films import changed, reread, save
from tests.support.results import run
from tests.support.series import (
    ORIENTATIONS,
    STONE_RADIUS_MM,
    STONES_MM,
    Thresholder,
    ct_series,
    enhanced,
    pixel_places,
    turned,
)

DCMQI = Path(sys.executable).with_name("segimage2itkimage")
EVEN = list(range(0, -60, -3))
UNEVEN = [*range(0, -30, -3), *np.arange(-29, -60, -2.0)]


def items(content, value_type):
    for one in content:
        if one.ValueType == value_type:
            yield one
        yield from items(one.get("ContentSequence", []), value_type)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])  # shrinking takes minutes
@example(tilt=0, roll=8, heights=EVEN, in_one_file=False, seed=0)
@given(
    tilt=st.sampled_from([0, -27, 12]),
    roll=st.sampled_from([0, 8]),
    heights=st.sampled_from([EVEN, EVEN[::-1], UNEVEN, UNEVEN[::-1]]),
    in_one_file=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_segments_outlines_and_sides_are_those_of_the_source(
    orientation, tilt, roll, heights, in_one_file, seed
):
    slices = ct_series(heights, orientation=turned(orientation, tilt, roll))
    if seed % 2:  # the numbering says nothing of the order either
        random.Random(seed).shuffle(slices)
        slices = [changed(one, InstanceNumber=number) for number, one in enumerate(slices, 1)]
    sent = [enhanced(slices)] if in_one_file else random.Random(seed).sample(slices, len(slices))
    result = process_series(sent, Thresholder(), ["seg", "sr"])

    def source_of(instance_uid, frame):
        if in_one_file:
            assert instance_uid == sent[0].SOPInstanceUID
            return slices[frame - 1]
        assert frame is None
        return next(one for one in slices if one.SOPInstanceUID == instance_uid)

    def hu_of(reference):
        source = source_of(reference.ReferencedSOPInstanceUID, reference.get("ReferencedFrameNumber"))
        return source.pixel_array.astype(int) - 1024

    segmentation, values = reread(result.objects["seg"]), list(STONES_MM)
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    plane = (
        shared.PlaneOrientationSequence[0].ImageOrientationPatient,
        shared.PixelMeasuresSequence[0].PixelSpacing,
    )
    for mask, groups in zip(
        segmentation.pixel_array > 0, segmentation.PerFrameFunctionalGroupsSequence, strict=True
    ):
        hu = values[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1]
        assert mask.any()
        assert (mask == (hu_of(groups.DerivationImageSequence[0].SourceImageSequence[0]) == hu)).all()
        places = pixel_places(groups.PlanePositionSequence[0].ImagePositionPatient, *plane, mask.shape)[mask]
        assert np.linalg.norm(places - STONES_MM[hu], axis=1).max() < STONE_RADIUS_MM + 0.01
    assert segmentation.pixel_array.sum() == sum((one.pixel_array > 1500).sum() for one in slices)

    regions = list(items(result.objects["sr"].ContentSequence, "SCOORD"))
    assert len(regions) == segmentation.NumberOfFrames
    for region in regions:
        points = np.reshape(region.GraphicData, (-1, 2))
        hu = hu_of(region.ContentSequence[0].ReferencedSOPSequence[0])
        sections = [np.argwhere(hu == value)[:, ::-1] for value in values if value in hu]
        boxes = [[*pixels.min(axis=0), *pixels.max(axis=0) + 1] for pixels in sections]
        assert [*points.min(axis=0), *points.max(axis=0)] in boxes

    stones = result.summary()["stones"]
    assert [stone["side"] for stone in stones] == ["left", "right"]
    for stone, (hu, centre) in zip(stones, STONES_MM.items(), strict=True):
        assert stone["position_mm"] == pytest.approx(centre, abs=1)
        assert stone["volume_mm3"] == pytest.approx(4 / 3 * np.pi * STONE_RADIUS_MM**3, rel=0.2)
        source = source_of(stone["source_uid"], stone["frame"])
        assert source.pixel_array[stone["row"], stone["column"]] == hu + 1024


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_the_volume_is_the_same_however_the_slices_are_stored(orientation):
    square = {"shape": (40, 40), "spacing": (2.5, 2.5)}
    usual = read_series(ct_series(EVEN, **square)).volume
    volume = read_series(ct_series(EVEN[::-1], orientation=orientation, **square)).volume
    assert (volume.hu == usual.hu).all()
    assert volume.places_mm([3.5, 7, 11]) == pytest.approx(usual.places_mm([3.5, 7, 11]))


@pytest.mark.parametrize("orientation", [ORIENTATIONS[0], ORIENTATIONS[3], ORIENTATIONS[5]])
def test_pictures_show_the_patients_right_on_the_left_with_the_head_and_the_front_up(orientation):
    slices = ct_series(UNEVEN[::-1], orientation=orientation)
    result = process_series(slices, Thresholder(), ["sc"])

    def marks(picture):
        return np.argwhere((picture == style.STONE).all(axis=2))

    view = result.overlay[:, : (result.overlay[0] == style.PANEL).all(axis=1).argmax()]
    below, to_the_right = (marks(view) > np.array([594, view.shape[1] / 2])).T
    assert (below != to_the_right).mean() > 0.95  # the left stone is the higher one
    assert 0.3 < below.mean() < 0.7
    for page, (hu, (x, y, _)) in enumerate(STONES_MM.items(), 1):
        capture = result.objects[f"sc-{page}"]
        offsets = marks(capture.pixel_array[:, : ct.VIEW_WIDTH]) - [44, GUTTER] - ct.SIDE / 2
        assert (np.sign(offsets.mean(axis=0)) == np.sign([y, x])).all()
        [shown] = [
            one
            for one in slices
            if one.SOPInstanceUID == capture.SourceImageSequence[0].ReferencedSOPInstanceUID
        ]
        assert (shown.pixel_array == hu + 1024).sum() == max(
            (one.pixel_array == hu + 1024).sum() for one in slices
        )


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize("orientation", [ORIENTATIONS[0], ORIENTATIONS[3], ORIENTATIONS[5]])
def test_dcmqi_reads_each_segment_into_its_place(orientation, in_one_file, tmp_path):
    slices = ct_series(orientation=orientation)
    result = process_series([enhanced(slices)] if in_one_file else slices, Thresholder(), ["seg"])
    path = save(result.objects["seg"], tmp_path / "seg.dcm")
    run(DCMQI, "--inputDICOM", path, "--outputDirectory", tmp_path, "--outputType", "nii")
    places = {}
    for file in tmp_path.glob("*.nii*"):
        image = nibabel.load(file)
        labels = np.asarray(image.dataobj)
        for number in np.unique(labels[labels > 0]):
            places[number] = nibabel.affines.apply_affine(image.affine, np.argwhere(labels == number)) * [
                -1,
                -1,
                1,
            ]
    assert len(places) == 2
    for number, (hu, centre) in enumerate(STONES_MM.items(), 1):
        assert len(places[number]) == sum((one.pixel_array == hu + 1024).sum() for one in slices)
        assert np.linalg.norm(places[number] - centre, axis=1).max() < STONE_RADIUS_MM + 0.01
