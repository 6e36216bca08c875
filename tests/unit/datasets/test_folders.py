import pickle
import shutil

import numpy as np
import pytest

from kubnode.datasets import Label, patients_known
from kubnode.findings import Site
from tests.support import films
from tests.support.datasets import (
    OTHER_STONE,
    STONE,
    drawn,
    painted,
    read,
    refusal,
    texture,
    write_films,
    write_mask,
)


@pytest.mark.parametrize(
    ("film", "mask"),
    [
        ("Bladder_Stone/Images/P1_a.png", "Bladder_Stone/Masks/P1_a_mask.png"),
        ("images/train/a.JPG", "masks/train/A.png"),
        ("train_images/a.tif", "train_labels/a.png"),
        ("a.png", "a-mask.PNG"),
        ("a.v2.png", "a.v2.png_seg.png"),
        ("stone/a.png", "masks/a.png"),
        ("p1/image_7.png", "p1/mask_7.png"),
        ("images with masks/a.png", "images with masks/a_gt.png"),
    ],
)
def test_mask_is_paired_with_its_film(tmp_path, film, mask):
    write_films(tmp_path, film)
    write_mask(tmp_path / mask, STONE)
    [case] = read(tmp_path).values()
    assert (case.name, case.label) == (film, Label.STONE)
    assert np.array_equal(drawn(case), painted(STONE))


def test_kub_stonex_layout_gives_labels_sites_and_patients(tmp_path):
    write_films(
        tmp_path, "Renal_Stone/Images/7_1.png", "Bladder_Stone/Images/7_1.png", "Normal/Images/8_1.png"
    )
    write_mask(tmp_path / "Renal_Stone/Masks/7_1_mask.png", STONE, OTHER_STONE)
    write_mask(tmp_path / "Bladder_Stone/Masks/7_1_mask.png", OTHER_STONE)
    cases = read(tmp_path, patient_pattern=r"^(\d+)_", spacing_mm=0.2).values()
    assert [(case.patient, case.label, [stone.site for stone in case.stones()]) for case in cases] == [
        ("7", Label.STONE, [Site.BLADDER]),
        ("8", Label.NORMAL, []),
        ("7", Label.STONE, [Site.KIDNEY, Site.KIDNEY]),
    ]
    assert {case.film().spacing_mm for case in cases} == {(0.2, 0.2)}


def test_without_flags_nothing_is_claimed(tmp_path):
    write_films(tmp_path, "kidney_stones/a.png")
    write_mask(tmp_path / "kidney_stones/a_mask.png", STONE)
    [case] = read(tmp_path).values()
    assert (case.patient, case.film().spacing_mm, case.stones()[0].site) == (None, None, None)
    assert not patients_known([case])


def test_one_mask_file_for_each_stone(tmp_path):
    write_films(tmp_path, "a.png")
    write_mask(tmp_path / "a_mask.png", STONE)
    write_mask(tmp_path / "a_mask_1.png", OTHER_STONE)
    case = pickle.loads(pickle.dumps(read(tmp_path)["a.png"]))
    assert [stone.mask.area for stone in case.stones()] == [STONE.area, OTHER_STONE.area]


def test_negatives_are_declared(tmp_path):
    write_films(tmp_path, "empty.png", "Normal/a.png", "unread/b.png", "not_kub/c.png")
    write_mask(tmp_path / "empty_mask.png")
    assert [case.label for case in read(tmp_path).values()] == ["normal", "normal", "not_kub", "unread"]
    assert read(tmp_path / "Normal")["a.png"].label is Label.NORMAL


@pytest.mark.parametrize("name", ["a.png", "abnormal/a.png", "not normal/a.png", "normal.png"])
def test_missing_mask_is_never_a_negative(tmp_path, name):
    write_films(tmp_path / "normal" / "study", name)
    assert refusal(tmp_path / "normal" / "study").startswith(f"{name}: has no mask")


def test_litter_is_passed_over(tmp_path):
    write_films(tmp_path, "normal/a.png")
    for name in (
        "__MACOSX/normal/._a.png",
        "normal/._a.png",
        "normal/Thumbs.db",
        ".DS_Store",
        "site.work/films/0a1b.npy",
        "README",
        "a.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\x00\x05\x16\x07 litter")
    (tmp_path / "settings.json").write_text("[]")
    (tmp_path / "normal" / "loop").symlink_to(tmp_path)
    assert list(read(tmp_path)) == ["normal/a.png"]


def test_dicom_needs_no_extension_and_keeps_its_own_patient_and_spacing(tmp_path):
    films.save(films.radiograph(texture(1), 0.4, inverted=True, PatientID="A7"), tmp_path / "1.2.840.1")
    films.save(films.radiograph(texture(2), None, PatientID="B8"), tmp_path / "1.2.840.2")
    write_mask(tmp_path / "masks/1.2.840.1.png", STONE)
    write_mask(tmp_path / "masks/1.2.840.2.png")
    cases = read(tmp_path, spacing_mm=0.2).values()
    assert [(case.patient, case.label, case.film().spacing_mm) for case in cases] == [
        ("A7", Label.STONE, (0.4, 0.4)),
        ("B8", Label.NORMAL, (0.2, 0.2)),
    ]


def test_pattern_with_a_slash_finds_the_patient_in_the_folders(tmp_path):
    write_films(tmp_path, "normal/P1/a.png", "unread/p1/b.png")
    first, second = read(tmp_path, patient_pattern="([^/]+)/[^/]+$").values()
    assert first.patient == "P1"
    assert first.group == second.group


def test_every_problem_is_listed_with_its_file(tmp_path):
    write_films(
        tmp_path, "1_bare.png", "2_small.png", "normal/3_stone.png", "normal/4_cut.png", "normal/x.png"
    )
    write_mask(tmp_path / "2_small_mask.png", shape=(60, 48))
    write_mask(tmp_path / "normal/3_stone_mask.png", STONE)
    write_mask(tmp_path / "5_lost_mask.png", STONE)
    (tmp_path / "normal/4_cut.png").write_bytes((tmp_path / "1_bare.png").read_bytes()[:500])
    whole = films.save(films.radiograph(texture(6)), tmp_path / "normal/6_cut.dcm")
    whole.write_bytes(whole.read_bytes()[:-4000])
    (tmp_path / "7_text.dcm").write_text("not found")
    (tmp_path / "8.webp").touch()
    lines = refusal(tmp_path, patient_pattern=r"(\d)_").splitlines()
    expected = [
        "the dataset has 9 problems",
        "1_bare.png: has no mask",
        "2_small_mask.png: is 48 x 60 pixels",
        "5_lost_mask.png: has no film",
        "7_text.dcm: is not DICOM",
        "8.webp: is in a format that is not read",
        "normal/3_stone.png: is declared normal, but its mask shows a stone",
        "normal/4_cut.png: cannot be read",
        "normal/6_cut.dcm: The file is truncated",
        "normal/x.png: --patient-pattern finds no patient",
    ]
    assert [line.strip()[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


def test_mask_that_fits_two_films_is_refused(tmp_path):
    write_films(tmp_path, "a.png", "a.jpg")
    write_mask(tmp_path / "a_mask.png", STONE)
    assert "a_mask.png: fits a.jpg and a.png" in refusal(tmp_path)


def test_copies_of_a_film_must_agree(tmp_path):
    write_films(tmp_path, "normal/1_a.png")
    shutil.copy(tmp_path / "normal/1_a.png", tmp_path / "normal/2_a.png")
    assert "2_a.png: is the same film as normal/1_a.png; keep one" in refusal(tmp_path, patient_pattern=r"\d")
    assert len(read(tmp_path, patient_pattern="_a")) == 2
    (tmp_path / "normal/2_a.png").rename(tmp_path / "2_a.png")
    write_mask(tmp_path / "2_a_mask.png", STONE)
    assert "labelled or outlined otherwise" in refusal(tmp_path, patient_pattern="_a")


def test_bad_folder_or_flag_is_named(tmp_path):
    assert "holds no films" in refusal(tmp_path)
    assert "is not there" in refusal(tmp_path / "absent")
    assert refusal(tmp_path, patient_pattern="(").startswith("--patient-pattern: not a regular expression")
    assert refusal(tmp_path, spacing_mm=143).startswith("--mm-per-px: a spacing of 143")
