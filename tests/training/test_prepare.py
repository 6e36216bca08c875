import csv
import shutil
import subprocess
import sys

import cv2
import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from kubnode.cli import app
from kubnode.datasets.nifti import read_nifti
from kubnode.datasets.pictures import read_grey
from kubnode.datasets.wrap import wrap_image
from kubnode.dicom.read.files import read_file
from kubnode.training.common.errors import TrainingError
from kubnode.training.ct.corpus import public_slices
from kubnode.training.data import ct, kub
from kubnode.training.data.prepare import prepare
from kubnode.training.data.sources import read_sources
from kubnode.training.kub.corpus import public_films

SOURCES = {source.file: source for source in read_sources()}
FILM = "radiographs/abdomen/unifesp-001.png"


@pytest.fixture
def downloads(tmp_path):
    (tmp_path / "downloads").mkdir()
    return tmp_path / "downloads"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


def download(shared_data, downloads, files):
    """Shuffled, and under names that say nothing."""
    for number, file in enumerate(np.random.default_rng(0).permutation(files)):
        shutil.copyfile(shared_data / file, downloads / f"{number}.{file.partition('.')[2]}")


def laid_out(downloads, out):
    return SOURCES.keys() - prepare(downloads, out, list(SOURCES.values())).missing.keys()


def test_every_labelled_image_is_listed():
    labelled = {name if name.startswith("journal/") else f"radiographs/{name}" for name in kub.film_labels()}
    assert labelled | {key.partition("#")[0] for key in ct.read_anatomy()} <= {
        file.removesuffix("/ct.nii.gz") for file in SOURCES
    }


def test_renamed_copies_make_a_folder_that_the_recipes_read(shared_data, downloads, out):
    marked = list(ct.read_anatomy())[::12]
    chosen = [SOURCES[file] for file in marked if file in SOURCES]
    chosen += [source for file, source in SOURCES.items() if "/abdomen/" in file][::4]
    files = [file for source in chosen for file in (source.file, source.labels) if file]
    download(shared_data, downloads, files)

    assert laid_out(downloads, out) == {source.file for source in chosen}
    for source in chosen:
        assert (out / source.file).read_bytes() == (shared_data / source.file).read_bytes()
    films = {film.name: film for film in public_films(shared_data)}
    for film in public_films(out):
        assert (film.patient, film.spacing_mm) == (films[film.name].patient, films[film.name].spacing_mm)
    slices = {item.name: item for item in public_slices(shared_data)}
    for item in public_slices(out):
        assert item.patient == slices[item.name].patient
        assert np.array_equal(item.stones(item.pixels()), slices[item.name].stones(item.pixels()))


@pytest.mark.parametrize("form", ["dicom", "negative"])
def test_a_large_deep_inverted_original_is_brought_to_the_labels_size(shared_data, downloads, out, form):
    ours = read_grey(shared_data / FILM)
    large = cv2.resize(ours, None, fx=3.3, fy=3.3, interpolation=cv2.INTER_CUBIC).astype(np.uint16)
    cv2.imwrite(str(downloads / "x.png"), 4080 - large * 16)
    if form == "dicom":
        dataset = wrap_image(downloads / "x.png")
        dataset.PhotometricInterpretation = "MONOCHROME1"
        dataset.save_as(downloads / "IM1", enforce_file_format=True)
        (downloads / "x.png").unlink()

    assert laid_out(downloads, out) == {FILM}
    assert np.corrcoef(read_grey(out / FILM).ravel(), ours.ravel())[0, 1] > 0.999


def test_a_slice_is_never_filled_by_its_neighbour_or_its_other_window(shared_data, downloads, out):
    given = [SOURCES[f"ct-axial/images/stone-{number:04}.jpg"] for number in (53, 295, 947, 1351)]
    absent = [SOURCES[f"ct-axial/images/stone-{number:04}.jpg"] for number in (54, 468, 948, 1352)]
    download(shared_data, downloads, [one.file for one in given] + [one.labels for one in given + absent])
    assert laid_out(downloads, out) == {one.file for one in given}
    neighbours = [absent[0], *absent[2:]]  # as if the download had slices that are not listed
    assert len(prepare(downloads, out.with_name("other"), neighbours).missing) == 3


def test_a_slice_waits_for_its_mask_from_a_later_download(shared_data, downloads, out):
    source = SOURCES["ct-axial/images/stone-0015.jpg"]
    download(shared_data, downloads, [source.file])
    assert laid_out(downloads, out) == set()
    (downloads / "0.jpg").unlink()
    cv2.imwrite(str(downloads / "m.tif"), read_grey(shared_data / source.labels) // 255)
    assert laid_out(downloads, out) == {source.file}


def test_a_series_is_laid_out_only_when_whole(shared_data, downloads, out):
    series = "ct-series/hcc-noncontrast"
    files = sorted(f"{series}/{path.name}" for path in (shared_data / series).iterdir())
    download(shared_data, downloads, files[1:])
    assert prepare(downloads, out, [SOURCES[series]]).missing == {series: "1 of 48 slices"}
    dataset = read_file(shared_data / files[0])
    dataset.decompress(generate_instance_uid=False)
    dataset.save_as(downloads / "last")
    assert not prepare(downloads, out, [SOURCES[series]]).missing
    assert (out / files[7]).read_bytes() == (shared_data / files[7]).read_bytes()


def test_a_nifti_series_saved_in_another_axis_order_is_the_same_volume(shared_data, downloads, out):
    source = SOURCES["ct-series/stones-3mm/ct.nii.gz"]
    for number, file in enumerate((source.file, source.labels)):
        turned = nibabel.load(shared_data / file).as_reoriented(np.array([[1, -1], [2, 1], [0, -1]]))
        nibabel.save(turned, downloads / f"{number}.nii")
    assert laid_out(downloads, out) == {source.file}
    for file in (source.file, source.labels):
        made, ours = read_nifti(out / file), read_nifti(shared_data / file)
        assert all(np.array_equal(made.values(n), ours.values(n)) for n in range(source.size[0]))
        assert np.allclose([*made.steps_mm, made.corner_mm], [*ours.steps_mm, ours.corner_mm])


def test_the_command_names_what_is_missing_and_loads_no_tensorflow(shared_data, downloads, out):
    download(shared_data, downloads, [FILM])
    (downloads / "broken.png").write_text("no picture")
    code = "import sys; sys.modules['tensorflow'] = None; from kubnode.cli import app; app()"
    command = [sys.executable, "-c", code, "train", "prepare", "--sources", downloads, "--out", out]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "unifesp: 1 of 349; 348 missing. Source: UNIFESP" in printed
    assert "broken.png" in printed
    with (out / "missing.csv").open(encoding="utf-8") as file:
        assert {row["file"] for row in csv.DictReader(file)} == SOURCES.keys() - {FILM}
    for read in (public_films, public_slices):
        with pytest.raises(TrainingError, match="kubnode train prepare"):
            read(out)


def test_a_folder_of_other_files_is_left_alone(downloads, tmp_path):
    result = CliRunner().invoke(
        app, ["train", "prepare", "--sources", str(downloads), "--out", str(tmp_path)]
    )
    assert result.exit_code != 0
    assert list(tmp_path.iterdir()) == [downloads]
