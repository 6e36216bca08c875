import numpy as np
import pytest

from kubnode.datasets import KnownFilms, Label, split_by_patient
from kubnode.datasets.ct.read import holds_only_ct
from kubnode.findings import Site
from kubnode.geometry import VoxelMask
from tests.support import datasets as flat
from tests.support.ct_datasets import (
    AFFINE,
    LEFT_STONE,
    RIGHT_STONE,
    SHAPE,
    drawn,
    numbered,
    read,
    refusal,
    scan,
    write_nifti,
    write_seg,
    write_series,
)

BOTH = numbered(LEFT_STONE, RIGHT_STONE)
HU = scan(0, LEFT_STONE, RIGHT_STONE)
ORGAN = VoxelMask((8, 14, 14), np.ones((6, 12, 12), bool))


@pytest.mark.parametrize(
    ("series", "mask"),
    [
        ("images/a.nii.gz", "masks/a.nii.gz"),
        ("a.nii", "a_seg.nii.gz"),
        ("imagesTr/case_7_0000.nii.gz", "labelsTr/case_7.nii.gz"),
        ("case_7/imaging.nii.gz", "case_7/segmentation.nii.gz"),
        ("dicom/p7", "labels/p7.nii.gz"),
        ("p7/study/series", "p7/stones.nii.gz"),
        ("p7/study/series", "p7_mask.nii.gz"),
    ],
)
def test_nifti_mask_finds_its_series_and_its_side_whatever_its_axes(tmp_path, series, mask):
    (write_nifti if ".nii" in series else write_series)(tmp_path / series, HU)
    write_nifti(tmp_path / mask, BOTH, "RAI")
    [(name, case)] = read(tmp_path).items()
    assert (name, case.label) == (series, Label.STONE)
    assert np.array_equal(drawn(case), BOTH > 0)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_seg_gives_its_stones_and_not_its_other_segments(tmp_path, kind):
    datasets = write_series(tmp_path / "series", HU)
    write_seg(tmp_path / "seg.dcm", datasets, BOTH, ["Left stone", "Phlebolith"], kind)
    assert np.array_equal(drawn(read(tmp_path)["series"]), LEFT_STONE.on(SHAPE))


def test_seg_on_a_prone_series_keeps_its_side(tmp_path):
    turned = {"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0]}
    datasets = write_series(tmp_path / "series", HU[:, ::-1, ::-1].copy(), **turned)
    write_seg(tmp_path / "seg.dcm", datasets, BOTH[:, ::-1, ::-1].copy(), ["stone", "stone"])
    case = read(tmp_path)["series"]
    assert np.array_equal(case.volume().hu, HU)
    assert np.array_equal(drawn(case), BOTH > 0)


def test_of_an_exported_study_only_the_outlined_or_the_chosen_series_counts(tmp_path):
    for study, folder in (("one", "one"), ("two", "normal/two")):
        write_series(
            tmp_path / folder / "scout", HU[:1], study, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
        )
        write_series(tmp_path / folder / "soft", scan(study), study)
    sharp = write_series(tmp_path / "one/sharp", HU, "one", ConvolutionKernel="BONE")
    write_series(tmp_path / "normal/two/sharp", scan(2), "two", ConvolutionKernel="BONE")
    write_seg(tmp_path / "seg.dcm", sharp, BOTH, ["stone", "stone"])
    cases = read(tmp_path)
    assert {name: (case.label, case.patient) for name, case in cases.items()} == {
        "one/sharp": (Label.STONE, "one"),
        "normal/two/soft": (Label.NORMAL, "two"),
    }
    (tmp_path / "some.csv").write_text("file,label\nNormal\\two\\,0\none/soft/0003.dcm,unread\n")
    assert list(read(tmp_path / "some.csv")) == ["normal/two/soft", "one/soft"]


def test_a_label_alone_will_do_but_silence_is_no_label(tmp_path):
    for name in ("Stone/1", "Stone/2", "Normal/3", "Normal/4"):
        write_nifti(tmp_path / f"stones/{name}.nii", scan(name))
    cases = read(tmp_path / "stones", patient_pattern=r"\d")
    assert [(case.label, case.located) for case in cases.values()][1:3] == [
        ("normal", True),
        ("stone", False),
    ]
    assert drawn(cases["Stone/1.nii"]) is None
    _, validation = split_by_patient(list(cases.values()), 0.5, seed=0)
    assert sorted(case.label for case in validation) == ["normal", "stone"]
    write_nifti(tmp_path / "stones/5.nii", scan(5))
    assert refusal(tmp_path / "stones").startswith("5.nii: has no mask")
    assert read(tmp_path / "stones", unlabelled=True)["5.nii"].label is Label.UNREAD


def test_a_stone_is_a_connected_piece_of_one_value_or_a_value_with_a_note(tmp_path):
    mask = np.zeros(SHAPE, np.uint8)
    mask[2, 5, [5, 7]] = mask[3, 6, 6] = 1  # two arms that meet corner to corner on the next slice
    mask[5, 6, 6] = 1
    mask[6, 6, 6] = mask[20, 30, 30] = 2
    write_nifti(tmp_path / "a.nii", HU)
    write_nifti(tmp_path / "a_mask.nii", mask)
    case = read(tmp_path)["a.nii"]
    assert [stone.mask.voxels.sum() for stone in case.stones(case.volume())] == [3, 1, 1, 1]
    (tmp_path / "stones.csv").write_text("File;Value;Site;Volume (mm3)\na.nii;2;Ureter;12,5\n")
    case = read(tmp_path)["a.nii"]
    noted = case.stones(case.volume())[-1]
    assert (noted.mask.voxels.sum(), noted.site, noted.volume_mm3) == (2, Site.URETER, 12.5)
    (tmp_path / "stones.csv").write_text("file,value,volume_mm3\na.nii,2,0.009\n")
    assert "volume_mm3 is 0.009, and the mask holds 9; give cubic millimetres" in refusal(tmp_path)
    (tmp_path / "stones.csv").write_text("file,value\na.nii,3\n")
    assert refusal(tmp_path) == "stones.csv, line 2: the value 3 is no stone of a.nii"


def test_organ_in_a_label_map_is_not_taken_for_a_stone(tmp_path):
    write_nifti(tmp_path / "a.nii", HU)
    write_nifti(tmp_path / "a_mask.nii", numbered(ORGAN, LEFT_STONE))
    assert "its value 1 covers soft tissue" in refusal(tmp_path)
    assert np.array_equal(drawn(read(tmp_path, stone_classes=("2",))["a.nii"]), LEFT_STONE.on(SHAPE))


@pytest.mark.parametrize(
    ("voxels", "affine"),
    [
        (BOTH, np.eye(4)),
        (BOTH[::2], AFFINE @ np.diag([2, 1, 1, 1])),
        (BOTH, AFFINE + np.outer([0.7, 0, 0, 0], [0, 0, 0, 1])),
    ],
)
def test_mask_off_the_series_voxels_is_refused_and_never_resampled(tmp_path, voxels, affine):
    write_nifti(tmp_path / "a.nii", HU)
    write_nifti(tmp_path / "a_mask.nii", voxels, affine=affine)
    assert refusal(tmp_path).startswith("a_mask.nii: does not lie on the voxels of its series")


def test_cropped_mask_is_put_in_its_place(tmp_path):
    write_nifti(tmp_path / "a.nii", HU)
    shift = np.eye(4) + np.outer([*LEFT_STONE.corner, 0], [0, 0, 0, 1])
    write_nifti(tmp_path / "a_mask.nii", LEFT_STONE.voxels.astype(np.uint8), affine=AFFINE @ shift)
    assert np.array_equal(drawn(read(tmp_path)["a.nii"]), LEFT_STONE.on(SHAPE))


def test_all_problems_are_listed_at_once(tmp_path):
    write_nifti(tmp_path / "normal/a.nii", HU)
    write_nifti(tmp_path / "normal/a_mask.nii", BOTH)
    write_nifti(tmp_path / "b_mask.nii", BOTH)
    write_series(tmp_path / "normal/c", scan(1), "c")
    write_nifti(tmp_path / "normal/c_again.nii", scan(1))
    datasets = write_series(tmp_path / "d", scan(2), "d")
    datasets[0].PatientID = "another"
    write_seg(tmp_path / "d.dcm", datasets, BOTH, ["stone", "stone"])
    assert refusal(tmp_path).splitlines()[1:] == [
        "  b_mask.nii: has no series of its name",
        "  d.dcm: has another Patient ID than its film, d",
        "  normal/a.nii: is declared normal, but its mask shows a stone",
        "  normal/c/0001.dcm: is the same series as normal/c_again.nii; keep one, or give them one patient",
    ]


def test_series_is_known_again_in_another_format(tmp_path):
    write_nifti(tmp_path / "a/normal/a.nii", HU, "RAS")
    write_nifti(tmp_path / "a/normal/b.nii", scan(1))
    write_series(tmp_path / "b/normal/a", HU)
    known = KnownFilms([read(tmp_path / "b")["normal/a"].fingerprint])
    assert [case.fingerprint in known for case in read(tmp_path / "a").values()] == [True, False]


def test_slices_are_read_as_films_are_and_never_mixed_with_series(tmp_path):
    flat.write_films(tmp_path, "images/1.jpg", "stone/2.png", "normal/3.png")
    flat.write_mask(tmp_path / "masks/1.png", flat.STONE)
    outlined, normal, labelled = read(tmp_path).values()
    assert np.array_equal(outlined.mask(), flat.painted(flat.STONE))
    assert (normal.mask().any(), labelled.mask(), labelled.label) == (False, None, Label.STONE)
    assert np.array_equal(labelled.pixels(), flat.texture("stone/2.png"))
    flat.write_picture(tmp_path / "normal/4.png", flat.texture(4).astype(np.uint16) * 9)
    assert "4.png: is not 8-bit" in refusal(tmp_path)
    write_nifti(tmp_path / "ct/normal/5.nii", HU)
    assert "holds both CT series and pictures" in refusal(tmp_path)
    assert (holds_only_ct(tmp_path), holds_only_ct(tmp_path / "ct")) == (False, True)


def write_points(folder, *rows):
    lines = ["file,x_mm,y_mm,z_mm", *(",".join(map(str, row)) for row in rows)]
    (folder / "points.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("series", ["a.nii.gz", "p7"])
def test_a_point_in_or_just_beside_a_stone_outlines_it(tmp_path, series):
    (write_nifti if ".nii" in series else write_series)(tmp_path / series, HU)
    write_points(tmp_path, (series, 54, 32, -10), (series, 10.5, 16.5, -31))
    case = read(tmp_path)[series]
    assert case.label is Label.STONE
    assert (case.mask(case.volume()) == (BOTH > 0)).all()


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ((-54, -32, -10), "nothing dense"),
        ((54, 32, 900), "nothing dense"),
        ((54, 32, ""), "needs a file, x_mm"),
    ],
)
def test_a_point_that_marks_no_stone_is_refused_by_its_line(tmp_path, point, message):
    write_nifti(tmp_path / "a.nii.gz", HU)
    write_points(tmp_path, ("a.nii.gz", *point))
    assert f"points.csv, line 2: {message}" in refusal(tmp_path)


def test_points_add_stones_to_a_mask_unless_it_holds_them(tmp_path):
    write_nifti(tmp_path / "a.nii.gz", HU)
    write_nifti(tmp_path / "a_mask.nii.gz", numbered(LEFT_STONE))
    write_points(tmp_path, ("a.nii.gz", 54, 32, -10), ("a.nii.gz", 10.5, 16.5, -31))
    case = read(tmp_path)["a.nii.gz"]
    assert sorted(stone.extent for stone in case.stones(case.volume())) == ["outline", "point"]
