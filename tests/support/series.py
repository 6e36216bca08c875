"""A small CT series in its many orientations and encodings, and a model that only thresholds it."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from kubnode.findings import Analysis, CtStone, Outcome, Side, Site
from kubnode.geometry import VoxelMask
from tests.support.films import changed, item, save
from tests.support.results import IDENTITY

AXIAL = (1, 0, 0, 0, 1, 0)
# Every way in which an axial slice can be stored: supine or prone, on either side, mirrored or not.
ORIENTATIONS = [
    (*along, *down)
    for along, down in product([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)], repeat=2)
    if not np.dot(along, down)
]
# By its HU, where each stone lies in the patient. Left is +x, the back +y, the head +z.
STONES_MM = {1000: (30.0, 12.0, -15.0), 700: (-24.0, -18.0, -42.0)}
STONE_RADIUS_MM = 6.5
CONTRAST_HU = 200


def turned(orientation, tilt_degrees=0, roll_degrees=0):
    """Rolled about the patient's length, then tilted as a gantry tilts."""
    tilt, roll = np.radians([tilt_degrees, roll_degrees])
    about_x = [[1, 0, 0], [0, np.cos(tilt), -np.sin(tilt)], [0, np.sin(tilt), np.cos(tilt)]]
    about_z = [[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]]
    return (np.reshape(orientation, (2, 3)) @ (np.array(about_x) @ about_z).T).ravel()


def pixel_places(position, orientation, spacing, shape):
    """PS3.3 C.7.6.2.1.1, written apart from the product's geometry."""
    along, down = np.reshape(np.array(orientation, float), (2, 3))
    rows, columns = np.indices(shape)[..., None]
    return np.array(position, float) + columns * float(spacing[1]) * along + rows * float(spacing[0]) * down


def ct_series(
    heights_mm=range(0, -60, -3),
    *,
    orientation=AXIAL,
    shape=(37, 45),
    spacing=(3, 2.5),
    tissue_hu=40,
    **attributes,
):
    """A Dataset for each height, numbered in that order, of a body that holds `STONES_MM`."""
    common = {
        "SOPClassUID": uid.CTImageStorage,
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": "1.2.3.4",
        "PatientID": "TEST-0001",
        "PatientName": "Test^Scan",
        "StudyDate": "20250102",
        "Modality": "CT",
        "SeriesNumber": 2,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": [f"{cosine:.7f}" for cosine in orientation],
        "PixelSpacing": list(spacing),
        "SliceThickness": 3,
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    around_centre = pixel_places((0, 0, 0), orientation, spacing, shape)
    around_centre -= around_centre.mean(axis=(0, 1))
    datasets = []
    for number, height in enumerate(heights_mm, 1):
        places = around_centre + np.array([0, 0, height])
        hu = np.where(np.hypot(places[..., 0], places[..., 1]) < 44, tissue_hu, -1000)
        for stone_hu, centre in STONES_MM.items():
            hu[np.linalg.norm(places - centre, axis=2) < STONE_RADIUS_MM] = stone_hu
        position = [f"{mm:.4f}" for mm in places[0, 0]]
        own = {
            "SOPInstanceUID": uid.generate_uid(),
            "InstanceNumber": number,
            "ImagePositionPatient": position,
        }
        dataset = changed(Dataset(), **common | own | attributes)
        dataset.set_pixel_data((hu + 1024).astype(np.uint16), "MONOCHROME2", 12, generate_instance_uid=False)
        datasets.append(dataset)
    return datasets


def enhanced(datasets, sop_class=uid.EnhancedCTImageStorage):
    """The same slices as the frames of one instance, each with a rescale of its own."""
    first = datasets[0]
    whole = Dataset({tag: first[tag] for tag in first.keys() if tag.group < 0x0028})  # noqa: SIM118
    whole.file_meta = FileMetaDataset()
    moved = ("ImagePositionPatient", "ImageOrientationPatient", "SliceThickness", "AcquisitionNumber")
    changed(whole, SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), **dict.fromkeys(moved))
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)
            ],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            FrameContentSequence=[item(FrameAcquisitionNumber=one.get("AcquisitionNumber"))],
            CTImageFrameTypeSequence=[item(FrameType=one.ImageType)],
            PixelValueTransformationSequence=[
                item(RescaleIntercept=one.RescaleIntercept - at * 50, RescaleSlope=1, RescaleType="HU")
            ],
        )
        for at, one in enumerate(datasets)
    ]
    frames = np.array([one.pixel_array + at * 50 for at, one in enumerate(datasets)])
    whole.set_pixel_data(frames, "MONOCHROME2", 16, generate_instance_uid=False)
    return whole


def with_uids_of(first, second):
    """`second`, under the SOP Instance UIDs of `first` as far as those go."""
    for one, other in zip(first, second, strict=False):
        other.SOPInstanceUID = one.SOPInstanceUID
    return second


def save_series(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return [save(dataset, folder / f"{at:04}.dcm") for at, dataset in enumerate(datasets)]


@dataclass(frozen=True)
class Thresholder:
    """Calls each value of `STONES_MM` a stone. As a real model does, it takes the side from the column."""

    changes: tuple = ()  # to its Analysis, as pairs
    identity = IDENTITY
    device = "cpu"

    @property
    def ct(self):
        """So that it serves as a pair of models too."""
        return self

    kub = ct

    def analyze(self, volume):
        if (volume.hu == CONTRAST_HU).any():
            return Analysis(Outcome.SKIPPED, IDENTITY, reason="A contrast phase.")
        stones = []
        for hu in (hu for hu in STONES_MM if (volume.hu == hu).any()):
            mask = VoxelMask.of(volume.hu == hu)
            side = Side.LEFT if mask.indices[:, 2].mean() > volume.hu.shape[2] / 2 else Side.RIGHT
            mm3 = volume.slabs_mm[mask.indices[:, 0]].sum() * np.prod(volume.spacing_mm)
            stones.append(CtStone(len(stones) + 1, side, Site.KIDNEY, None, 13.0, mm3, hu, hu + 1, 0.9, mask))
        outcome = Outcome.STONES if stones else Outcome.NO_STONE_DETECTED
        found = Analysis(outcome, IDENTITY, tuple(stones), not_assessed=("bladder",))
        return replace(found, **dict(self.changes))
