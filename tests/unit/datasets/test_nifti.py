from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from kubnode.datasets import DatasetError
from kubnode.datasets.nifti import read_nifti, read_volume
from kubnode.datasets.wrap import wrap_nifti
from kubnode.dicom.read.ct.series import read_series
from tests.support.ct_datasets import AFFINE, LEFT_STONE, scan, write_nifti

HU = scan(0, LEFT_STONE)


def test_every_order_and_direction_of_the_axes_gives_the_same_volume(tmp_path):
    for pairs in permutations(("LR", "PA", "SI")):
        for axes in product(*pairs):
            volume = read_volume(write_nifti(tmp_path / "a.nii", HU, axes))
            assert np.array_equal(volume.hu, HU), axes
            assert volume.places_mm([4, 20, 34]) == pytest.approx([51, 30, -8])


@pytest.mark.parametrize("shear", [0, 0.6])
def test_wrapped_series_keeps_every_voxel_in_its_place(tmp_path, shear):
    turn = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1, 0.05, -0.2), [30, -170, 900])
    affine = turn @ (AFFINE + np.outer([0, shear, 0, 0], [1, 0, 0, 0]))
    path = write_nifti(tmp_path / "a.nii.gz", HU, "ASR", affine)
    volume = read_series(wrap_nifti(path)[::-1]).volume
    assert np.array_equal(volume.hu, HU)
    right, front, head, _ = affine @ [23, 39, 47, 1]
    assert volume.places_mm([23, 39, 47]) == pytest.approx([-right, -front, head], abs=0.01)
    assert volume.thickness_mm == pytest.approx(2)


def test_the_same_file_gives_the_same_uids(tmp_path):
    path = write_nifti(tmp_path / "a.nii", HU)
    paths = path, path, write_nifti(tmp_path / "b.nii", HU + 1)
    first, again, other = ({one.SOPInstanceUID for one in wrap_nifti(each)} for each in paths)
    assert (len(first), again, first & other) == (len(HU), first, set())


def test_scaling_metres_a_fourth_axis_and_padding_are_undone(tmp_path):
    stored = ((HU + 1024) / 2).astype(np.float32)
    stored[0, 0, :2] = np.nan, -2000
    image = nibabel.Nifti1Image(stored[..., None], np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE)
    image.header.set_slope_inter(2, -1024)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    volume = read_volume(tmp_path / "a.nii")
    assert np.array_equal(volume.hu[1:], HU[1:])
    assert volume.hu[0, 0, :2].tolist() == [-1024, -1024]
    assert volume.spacing_mm == pytest.approx((1.5, 1.5))


def mirrored_forms():
    image = nibabel.Nifti1Image(HU, AFFINE)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, code=1, update_affine=False)
    return image


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nibabel.Nifti1Image(HU, None), "does not say how the patient lies"),
        (mirrored_forms(), "mirror each other"),
        (nibabel.Nifti1Image(HU + 1024, AFFINE), "not a CT in Hounsfield units"),
        (nibabel.Nifti1Image((HU / HU.std()).astype(np.float32), AFFINE), "not a CT in Hounsfield units"),
        (nibabel.Nifti1Image(np.stack([HU, HU], -1), AFFINE), "save one grey 3D volume"),
    ],
)
def test_file_whose_sides_or_values_would_be_a_guess_is_refused(tmp_path, image, cause):
    nibabel.save(image, tmp_path / "a.nii")
    with pytest.raises(DatasetError, match=cause):
        wrap_nifti(tmp_path / "a.nii")


def test_truncated_and_oversized_files_are_refused(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", HU)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DatasetError, match="cannot be read"):
        read_volume(path)
    header = nibabel.Nifti1Image(HU, AFFINE).header
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "b.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(DatasetError, match="the most is"):
        read_volume(tmp_path / "b.nii")


def test_real_right_kidney_lies_on_the_patients_right(shared_data):
    organs = read_nifti(shared_data / "ct-series/stones-3mm/organs.nii.gz")
    right, left, bladder = (np.argwhere(organs.stored == value).mean(axis=0) for value in (2, 3, 21))
    assert right[2] < bladder[2] < left[2]
    assert bladder[0] > max(right[0], left[0])
    assert organs.places_mm(right)[0] < organs.places_mm(left)[0]
