"""A study exported from a PACS, with the SEGs that we and a radiologist made."""

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from kubnode.datasets import Label
from kubnode.pipeline import process_dataset
from tests.support import films
from tests.support.datasets import (
    OTHER_STONE,
    SHAPE,
    STONE,
    drawn,
    painted,
    read,
    refusal,
    texture,
    write_films,
)
from tests.support.results import STONES, Dictated


@pytest.fixture
def film(tmp_path):
    dataset = films.radiograph(texture(0))
    films.save(dataset, tmp_path / "IM0001")
    return dataset


def viewer_seg(film, segments, kind="BINARY"):
    tissue = codes.SCT.Tissue
    return hd.seg.Segmentation(
        [film],
        np.stack([painted(*stones) for stones in segments.values()], axis=-1)[None].astype(np.uint8),
        kind,
        [hd.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(segments, 1)],
        *(hd.UID(), 2, hd.UID(), 1, "Maker", "Viewer", "1", "1"),
        omit_empty_frames=False,
    )


def export_our_results(film, folder):
    objects = process_dataset(film, Dictated()).objects
    for kind, dataset in objects.items():
        films.save(dataset, folder / f"{kind}.dcm")
    return objects["seg"]


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_stone_segments_become_labels(tmp_path, film, kind):
    films.save(viewer_seg(film, {"Phlebolith": [OTHER_STONE], "Segment 2": [STONE]}, kind), tmp_path / "SE1")
    [case] = read(tmp_path).values()
    assert (case.name, case.label, case.patient) == ("IM0001", Label.STONE, film.PatientID)
    assert np.array_equal(drawn(case), painted(STONE))


def test_erased_seg_declares_a_negative(tmp_path, film):
    films.save(viewer_seg(film, {"Stone": []}), tmp_path / "SE1")
    assert read(tmp_path)["IM0001"].label is Label.NORMAL


def test_segment_that_may_not_be_a_stone_needs_a_word(tmp_path, film):
    films.save(viewer_seg(film, {"Kidney": [OTHER_STONE], "Konkrement": [STONE]}), tmp_path / "SE1")
    assert 'SE1: "Kidney" may or may not be a stone' in refusal(tmp_path)
    assert 'no segment or category is called "Konkrment"' in refusal(tmp_path, stone_classes=("Konkrment",))
    assert np.array_equal(drawn(read(tmp_path, stone_classes=("konkrement",))["IM0001"]), painted(STONE))


def test_our_unedited_seg_is_no_label(tmp_path, film):
    export_our_results(film, tmp_path)
    assert refusal(tmp_path).startswith("seg.dcm: is the model's own unedited result")
    (tmp_path / "index.csv").write_text("file,mask\nIM0001,seg.dcm\n")
    assert refusal(tmp_path).startswith("seg.dcm: is the model's own unedited result")


def test_correction_beside_our_seg_is_the_label(tmp_path, film):
    seg = export_our_results(film, tmp_path)
    frames = seg.pixel_array.copy()
    frames[1] = 0
    seg.PixelData = np.packbits(frames, bitorder="little").tobytes()
    films.save(seg, tmp_path / "corrected.dcm")
    [case] = read(tmp_path).values()
    assert np.array_equal(drawn(case), STONES[0].source_mask.on(SHAPE) | STONES[2].source_mask.on(SHAPE))


def test_rival_segs_are_refused_until_the_index_names_one(tmp_path, film):
    films.save(viewer_seg(film, {"Stone": [STONE]}), tmp_path / "first")
    films.save(viewer_seg(film, {"Stone": [OTHER_STONE]}), tmp_path / "second")
    assert "IM0001: is outlined in first and second" in refusal(tmp_path)
    (tmp_path / "index.csv").write_text("file,mask\nIM0001,second\n")
    assert np.array_equal(drawn(read(tmp_path)["IM0001"]), painted(OTHER_STONE))


def test_seg_of_another_film_or_patient_is_refused(tmp_path, film):
    films.save(films.changed(viewer_seg(film, {"Stone": [STONE]}), PatientID="X"), tmp_path / "SE1")
    assert "SE1: has another Patient ID than its film" in refusal(tmp_path)
    absent = films.radiograph(texture(1))
    films.save(viewer_seg(absent, {"Stone": [STONE]}), tmp_path / "SE1")
    assert f"SE1: its film, {absent.SOPInstanceUID}, is not there" in refusal(tmp_path)
    (tmp_path / "index.csv").write_text("file,mask\nIM0001,SE1\n")
    assert "SE1: lies on another film than IM0001" in refusal(tmp_path)


def test_seg_of_a_mirrored_film_is_refused(tmp_path, film):
    seg = viewer_seg(film, {"Stone": [STONE]})
    [source] = seg.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0].SourceImageSequence
    source.SpatialLocationsPreserved = "REORIENTED_ONLY"
    films.save(seg, tmp_path / "SE1")
    assert "SE1: was drawn on a turned or resampled copy of its film" in refusal(tmp_path)


def test_picture_does_not_take_another_films_frame_from_a_seg(tmp_path):
    segments = {"Stone 1": [STONE], "Stone 2": [OTHER_STONE]}
    seg = films.reread(viewer_seg(films.radiograph(texture(0)), segments))
    [source] = seg.PerFrameFunctionalGroupsSequence[1].DerivationImageSequence[0].SourceImageSequence
    source.ReferencedSOPInstanceUID = hd.UID()
    films.save(seg, tmp_path / "SE1")
    write_films(tmp_path, "a.png")
    (tmp_path / "index.csv").write_text("file,mask\na.png,SE1\n")
    assert "SE1: lies on several films" in refusal(tmp_path)
