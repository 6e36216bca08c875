"""`kubnode analyze`, with the shipped model."""

import json
import re
import shutil

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.dicom.syntaxes import decodable_syntaxes
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from tests.support.films import changed, save
from tests.support.series import save_series


@pytest.fixture(scope="module")
def phantom():
    return make_phantom()


def analyze(*arguments, out):
    run = CliRunner().invoke(
        app, ["analyze", *map(str, arguments), "--out", str(out)], catch_exceptions=False
    )
    findings = out / "findings.json"
    return run, json.loads(findings.read_bytes()) if findings.exists() else None


def places(entry):
    return {(stone["side"], stone["site"]) for stone in entry["stones"]}


def test_film_gives_four_objects_a_picture_and_findings(phantom, tmp_path):
    source, out = phantom.dataset(), tmp_path / "new" / "out"
    run, [entry] = analyze(save(source, tmp_path / "film.dcm"), out=out)
    assert run.exit_code == 0
    assert "projects over the left kidney" in run.output
    assert f"Impression: {entry['report'].split('IMPRESSION')[1].splitlines()[1]}" in run.output
    assert places(entry) == {(stone.side, stone.site) for stone in phantom.stones}
    assert sorted(path.name for path in out.iterdir()) == sorted([*entry["outputs"], "findings.json"])
    objects = {one.Modality: one for one in map(pydicom.dcmread, out.glob("*.dcm"))}
    assert set(objects) == {"OT", "SEG", "SR", "PR"}
    assert {one.StudyInstanceUID for one in objects.values()} == {source.StudyInstanceUID}
    [picture] = out.glob("*.png")
    assert (cv2.imread(str(picture))[..., ::-1] == objects["OT"].pixel_array).all()


def test_picture_files_are_analysed_and_sized_only_with_a_spacing(phantom, tmp_path):
    films = tmp_path / "films"
    films.mkdir()
    cv2.imwrite(str(films / "a.png"), phantom.pixels)
    cv2.imwrite(str(films / "a.tif"), phantom.pixels)
    cv2.imwrite(str(films / "a.JPG"), (phantom.pixels >> 4).astype("uint8"))
    _, sized = analyze(films, "--spacing-mm", phantom.spacing_mm, out=tmp_path / "sized")
    _, [unsized] = analyze(films / "a.png", out=tmp_path / "unsized")
    assert len(sized) == 3
    for entry in (*sized, unsized):
        assert places(entry) == {(stone.side, stone.site) for stone in phantom.stones}
        assert all(bool(stone["long_axis_mm"]) == (entry is not unsized) for stone in entry["stones"])


def test_bad_files_fail_their_own_entries_and_the_rest_are_finished(phantom, tmp_path):
    good = save(phantom.dataset(), tmp_path / "d.dcm")
    (tmp_path / "a.dcm").write_bytes(good.read_bytes()[:100_000])
    (tmp_path / "b.png").write_text("no picture")
    run, entries = analyze(
        *(tmp_path / name for name in ("a.dcm", "b.png", "c.dcm")), good, out=tmp_path / "out"
    )
    assert run.exit_code == 1
    assert [entry["outcome"] for entry in entries] == ["failed", "failed", "failed", "stones"]
    for entry, cause in zip(entries, ["truncated", "cannot be read", "No such file"], strict=False):
        assert cause in entry["reason"]
    assert "3 of 4 images or series failed" in run.output


def test_names_never_collide_or_leave_the_folder_and_a_rerun_adds_nothing(phantom, tmp_path):
    for patient in ("one", "two"):
        (tmp_path / patient).mkdir()
        source = changed(
            phantom.dataset(), PatientID=f"../{patient}", SOPInstanceUID="1.2.3", StudyID="../.."
        )
        save(source, tmp_path / patient / "IM 1\n;ü")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "one" / "._IM1.dcm").write_text("a Mac's resource fork")
    (tmp_path / "one" / "@eaDir").mkdir()
    (tmp_path / "one" / "@eaDir" / "THUMB.jpg").write_text("a file server's thumbnail")
    (tmp_path / "one" / "loop").symlink_to(tmp_path)
    run, entries = analyze(tmp_path, tmp_path / "one", out=tmp_path / "out")
    names = [name for entry in entries for name in entry["outputs"]]
    assert run.exit_code == 0
    assert len(set(names)) == 10
    assert all(name.startswith("IM-1-") for name in names)
    assert analyze(tmp_path, out=tmp_path / "out")[1] == entries
    assert len(list((tmp_path / "out").iterdir())) == 11


def test_mistakes_on_the_command_line_get_one_line(phantom, tmp_path):
    run, _ = analyze(tmp_path, out=tmp_path / "out")
    assert (run.exit_code, "found no DICOM, NIfTI or picture file" in run.output) == (1, True)
    film = save(phantom.dataset(), tmp_path / "film.dcm")
    run, _ = analyze(film, "--model", tmp_path, out=tmp_path / "out")
    assert (run.exit_code, "is not a model bundle" in run.output) == (1, True)
    run, _ = analyze(film, out=shutil.copy(film, tmp_path / "taken.dcm"))
    assert (run.exit_code, "taken.dcm: File exists" in run.output) == (1, True)


def test_no_public_test_file_is_reported_as_a_negative_kub(shared_data, tmp_path):
    folder = shared_data / "dicom"
    _, entries = analyze(folder, out=tmp_path)
    assert {file for entry in entries for file in entry["files"]} == set(map(str, folder.iterdir()))
    reads_12_bit_jpeg = pydicom.uid.JPEGExtended12Bit in decodable_syntaxes()
    for entry in entries:
        name = entry["file"].removeprefix(f"{folder}/")
        if name == "cr-hip-jpeg-12bit.dcm":
            assert reads_12_bit_jpeg or (entry["outcome"], "12-bit JPEG" in entry["reason"]) == (
                "failed",
                True,
            )
            continue
        assert entry["outcome"] == "skipped", entry
        causes = {"ct": "Too few slices|Hounsfield|repeat positions", "spacing": "lateral or oblique"}
        assert re.search(causes.get(name.split("-")[0], "abdom"), entry["reason"]), entry
        assert not entry["outputs"], entry


def test_a_ct_series_gives_the_same_stones_as_dicom_and_as_nifti(tmp_path):
    phantom = make_ct_phantom()
    save_series(phantom.datasets()[::-1], tmp_path / "in" / "dicom")
    right_front_up = np.diag([-0.8, -0.8, -3, 1])
    nibabel.save(nibabel.Nifti1Image(phantom.hu.T, right_front_up), tmp_path / "in" / "scan.nii")
    run, entries = analyze(tmp_path / "in", out=tmp_path / "out")
    assert run.exit_code == 0
    assert [(entry["modality"], entry["slices"]) for entry in entries] == [("CT", len(phantom.hu))] * 2
    measures = [[(stone["long_axis_mm"], stone["volume_mm3"]) for stone in one["stones"]] for one in entries]
    assert measures[0] == measures[1]
    assert places(entries[0]) == places(entries[1]) == {(stone.side, stone.site) for stone in phantom.stones}
    assert "in the left kidney" in run.output
