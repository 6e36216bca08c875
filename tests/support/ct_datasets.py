"""Small labelled CT folders, written as a researcher's tools would write them."""

import highdicom as hd
import nibabel
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from kubnode.datasets import DatasetError, DatasetOptions, read_ct_dataset
from kubnode.demo.run import save_series
from kubnode.dicom.write.ct_images import ct_datasets
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask
from tests.support.datasets import texture

SHAPE = (24, 40, 48)
SLICE_MM, PIXEL_MM = 2.0, 1.5
LEFT_STONE = VoxelMask((4, 20, 34), np.ones((3, 4, 5), bool))
RIGHT_STONE = VoxelMask((15, 10, 8), np.ones((2, 3, 3), bool))
# From a Volume's slice, row and column to NIfTI's millimetres towards the right, the front and the head.
AFFINE = np.array([[0, 0, -PIXEL_MM, 0], [0, -PIXEL_MM, 0, 0], [-SLICE_MM, 0, 0, 0], [0, 0, 0, 1]])


def scan(seed, *stones):
    """Tissue with air around it. Each seed gives another."""
    hu = np.full(SHAPE, -1000, np.int16)
    hu[:, 2:-2, 2:-2] = texture(seed, (SHAPE[0], 44))[:, None] // 3 - 30
    for stone in stones:
        hu[stone.box][stone.voxels] = 900
    return hu


def numbered(*stones):
    return sum(
        (stone.on(SHAPE) * np.uint8(n) for n, stone in enumerate(stones, 1)), np.zeros(SHAPE, np.uint8)
    )


def write_nifti(path, voxels, axes="LPS", affine=AFFINE):
    """`voxels` lie as a Volume's do, and are stored in the order of `axes`."""
    image = nibabel.Nifti1Image(voxels, affine)
    turn = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(affine), nibabel.orientations.axcodes2ornt(axes)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image.as_reoriented(turn), path)
    return path


def write_series(folder, hu, study="study", **header):
    uid = generate_uid(entropy_srcs=[study])
    header = {"PatientID": study, "StudyInstanceUID": uid, "FrameOfReferenceUID": f"{uid[:60]}.1", **header}
    datasets = list(ct_datasets(Volume.regular(hu, SLICE_MM, PIXEL_MM), header, str(folder)))
    save_series(datasets, folder)
    return datasets


def write_seg(path, datasets, labelled, names, kind="BINARY"):
    category = codes.SCT.MorphologicallyAbnormalStructure
    segments = [
        hd.seg.SegmentDescription(n, name, category, category, "MANUAL") for n, name in enumerate(names, 1)
    ]
    seg = hd.seg.Segmentation(
        datasets, labelled, kind, segments, hd.UID(), 9, hd.UID(), 1, "a", "b", "c", "d"
    )
    seg.save_as(path)


def read(root, **options):
    return {case.name: case for case in read_ct_dataset(root, DatasetOptions(**options))}


def refusal(root, **options):
    try:
        read(root, **options)
    except DatasetError as error:
        return str(error).replace(f"{root}/", "")
    raise AssertionError("the dataset was read")


def drawn(case):
    return case.mask(case.volume())
