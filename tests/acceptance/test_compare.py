"""`kubnode compare` with the shipped models, on phantoms."""

import json

import numpy as np
import pydicom
import pytest
from PIL import Image
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.dicom.write.origin import is_own_result
from kubnode.findings import Side, Site
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from kubnode.phantom.stones import StonePlan
from kubnode.pipeline import process
from kubnode.pipeline.compare import compare_examined, examine_study
from kubnode.pipeline.models import load_models
from tests.support.films import changed, save
from tests.support.results import assert_valid
from tests.support.series import save_series

BLADDER = StonePlan(Site.BLADDER, None, 16, along=0.55)
BEFORE = (
    StonePlan(Site.URETER, Side.RIGHT, 8, along=0.2),
    StonePlan(Site.KIDNEY, Side.RIGHT, 16, along=0.2),
    StonePlan(Site.KIDNEY, Side.LEFT, 8, along=0.8),
    BLADDER,
)
AFTER = (
    StonePlan(Site.URETER, Side.RIGHT, 8, along=0.85),
    StonePlan(Site.KIDNEY, Side.LEFT, 14, along=0.8),
    BLADDER,
)
CHANGES = {
    ("right", "ureter"): "moved",
    ("right", "kidney"): "not_seen",
    ("left", "kidney"): "larger",
    (None, "bladder"): "unchanged",
}
PATIENT = {"PatientID": "P-77", "PatientName": "Doe^Jane"}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    for name, stones, month in (("before", BEFORE, "202603"), ("after", AFTER, "202606")):
        save(
            changed(make_phantom(0, stones).dataset(), StudyDate=f"{month}15", **PATIENT),
            folder / f"{name}.dcm",
        )
        slices = make_ct_phantom(0, stones, pixel_mm=1.2, span_mm=(-200, 150)).datasets()
        (folder / name).mkdir()
        save_series([changed(one, StudyDate=f"{month}01", **PATIENT) for one in slices], folder / name)
    return folder


def run(earlier, later, out):
    return CliRunner().invoke(app, ["compare", str(earlier), str(later), "--out", str(out)])


def compared(earlier, later, out):
    done = run(earlier, later, out)
    assert done.exit_code == 0, done.output
    assert_valid({kind: pydicom.dcmread(out / f"comparison.{kind}.dcm") for kind in ("sc", "sr")}, out)
    content = (out / "comparison.json").read_text()
    assert not any(word in content for word in ("P-77", "Doe", "passed"))
    return json.loads(content)


def by_place(entry, key):
    return {(stone["side"], stone["site"]): stone[key] for stone in entry["stones"]}


def tracked_images(report):
    """The images of each tracking UID's groups."""
    images = {}
    [groups] = [
        item for item in report.ContentSequence if item.ConceptNameCodeSequence[0].CodeValue == "126010"
    ]
    for group in groups.ContentSequence:
        [uid] = [item.UID for item in group.ContentSequence if item.ValueType == "UIDREF"]
        images.setdefault(uid, set()).update(
            one.value for one in group.iterall() if one.keyword == "ReferencedSOPInstanceUID"
        )
    return images


def test_two_films_are_compared_in_the_order_of_their_dates(studies, tmp_path):
    entry = compared(studies / "after.dcm", studies / "before.dcm", tmp_path)
    assert (entry["earlier"]["study_date"], entry["later"]["study_date"]) == ("2026-03-15", "2026-06-15")
    assert by_place(entry, "change") == CHANGES
    assert by_place(entry, "later")["right", "kidney"] is None
    assert "moved from the right upper ureter" in entry["report"]
    capture = pydicom.dcmread(tmp_path / "comparison.sc.dcm")
    assert np.array_equal(capture.pixel_array, Image.open(tmp_path / "comparison.png"))


def test_two_series_are_compared(studies, tmp_path):
    assert by_place(compared(studies / "before", studies / "after", tmp_path), "change") == CHANGES


def test_a_film_after_a_ct_says_which_stones_are_visible(studies, tmp_path):
    entry = compared(studies / "before", studies / "after.dcm", tmp_path)
    assert by_place(entry, "visible_on_film") == {
        place: change != "not_seen" for place, change in CHANGES.items()
    }
    assert not any(by_place(entry, "sizes_compared").values())


def test_two_films_with_no_stone_and_no_spacing_are_compared(tmp_path):
    for name in ("a", "b"):
        dataset = make_phantom(0, ()).dataset()
        del dataset.ImagerPixelSpacing
        save(dataset, tmp_path / f"{name}.dcm")
    entry = compared(tmp_path / "a.dcm", tmp_path / "b.dcm", tmp_path)
    assert {stone["change"] for stone in entry["stones"]} <= {"unchanged"}


def test_the_objects_join_the_later_study_and_track_each_stone_across_both(studies):
    models, paths = load_models(), ([studies / "before.dcm"], [studies / "after.dcm"])
    earlier, later = (pydicom.dcmread(path) for [path] in paths)
    result, again = (compare_examined(*(examine_study(each, models) for each in paths)) for _ in range(2))
    own = process(paths[1], models)

    assert result.analysis.stones and result.summary()["stones"] == own.summary()["stones"]
    for kind, dataset in result.objects.items():
        assert (dataset.StudyInstanceUID, dataset.StudyDate) == (later.StudyInstanceUID, later.StudyDate)
        assert is_own_result(dataset)
        assert dataset.SOPInstanceUID == again.objects[kind].SOPInstanceUID
        assert dataset.SeriesInstanceUID != own.objects[kind].SeriesInstanceUID
        assert dataset.SeriesNumber not in {one.SeriesNumber for one in own.objects.values()}
    report = result.objects["sr"]
    tracked = tracked_images(report)
    on_both = {
        uid for uid, images in tracked.items() if images == {earlier.SOPInstanceUID, later.SOPInstanceUID}
    }
    assert (len(tracked), len(on_both)) == (4, 3)
    assert on_both == set(tracked_images(own.objects["sr"]))
    assert [one.StudyInstanceUID for one in report.PertinentOtherEvidenceSequence] == [
        earlier.StudyInstanceUID
    ]


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ({"PatientID": "P-78"}, "patient IDs differ"),
        ({"PatientName": "Roe^John"}, "names differ"),
        ({"ViewPosition": "LL"}, "later study was not analysed"),
    ],
)
def test_a_refusal_gives_its_reason_and_writes_nothing(studies, tmp_path, header, reason):
    later = save(changed(pydicom.dcmread(studies / "after.dcm"), **header), tmp_path / "later.dcm")
    done = run(studies / "before.dcm", later, tmp_path / "out")
    assert done.exit_code == 1
    assert reason in done.output
    assert not (tmp_path / "out").exists()


def test_a_film_is_not_compared_with_itself_or_with_a_later_ct(studies, tmp_path):
    assert "same image" in run(studies / "before.dcm", studies / "before.dcm", tmp_path).output
    assert "later CT" in run(studies / "before.dcm", studies / "after", tmp_path).output
