"""A picture as a DICOM radiograph, in the encodings in which devices and archives send one."""

import io

import cv2
import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid

CR = uid.ComputedRadiographyImageStorage
DX = uid.DigitalXRayImageStorageForPresentation
SC = uid.SecondaryCaptureImageStorage
FOR_PROCESSING = uid.DigitalXRayImageStorageForProcessing


def radiograph(pixels, spacing_mm=0.4, *, sop_class=CR, bits=12, inverted=False, signed=False, **attributes):
    """`pixels` are bone bright, of any range. `spacing_mm` is a number, a pair or None.

    Further DICOM attributes go by keyword, and None takes one away.
    """
    low, high = float(np.min(pixels)), float(np.max(pixels))
    top = 2**bits - 1
    levels = np.rint((pixels.astype(np.float32) - low) * (top / (high - low or 1))).astype(np.int32)
    stored = (top - levels if inverted else levels) - (2 ** (bits - 1) if signed else 0)
    dataset = _header(sop_class)
    dataset.set_pixel_data(
        stored.astype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}"),
        "MONOCHROME1" if inverted else "MONOCHROME2",
        bits,
        generate_instance_uid=False,
    )
    if spacing_mm is not None:
        keyword = "NominalScannedPixelSpacing" if sop_class == SC else "ImagerPixelSpacing"
        setattr(dataset, keyword, [f"{size:.6g}" for size in np.broadcast_to(spacing_mm, 2)])
    return changed(dataset, **attributes)


def full_size_cr(pixels, spacing_mm, **attributes):
    """As a real plate reader sends an abdomen: 4240 x 3480 at 0.1 mm, 15 bits, MONOCHROME1, no window."""
    enlarged = cv2.resize(pixels.astype(np.float32), None, fx=spacing_mm / 0.1, fy=spacing_mm / 0.1)
    top, left = (max(have - want, 0) // 2 for have, want in zip(enlarged.shape, (4240, 3480), strict=True))
    middle = enlarged[top : top + 4240, left : left + 3480]
    plate = np.pad(middle, ((0, 4240 - middle.shape[0]), (0, 3480 - middle.shape[1])))
    return radiograph(plate, 0.1, bits=15, inverted=True, **attributes)


def changed(dataset, **attributes):
    """Set attributes, valid or not. None takes one away."""
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            vr = pydicom.datadict.dictionary_VR(keyword)[:2]
            dataset.add(pydicom.DataElement(keyword, vr, value, validation_mode=pydicom.config.IGNORE))
    return dataset


def item(**attributes):
    return changed(Dataset(), **attributes)


def lut(entries, first=0, bits=16):
    table = Dataset()
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 65536, first, bits])
    table.add_new("LUTData", "OW", np.rint(entries).astype("<u2").tobytes())
    return [table]


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def reread(dataset):
    """As it would come back from a file."""
    return pydicom.dcmread(io.BytesIO(save(dataset, io.BytesIO()).getvalue()))


def _header(sop_class):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality={CR: "CR", SC: "OT"}.get(sop_class, "DX"),
        ImageType=["ORIGINAL", "PRIMARY"],
        PatientName="Test^Film",
        PatientID="TEST-0001",
        PatientBirthDate="19700101",
        PatientSex="O",
        AccessionNumber="A0001",
        StudyID="1",
        StudyDate="20250102",
        StudyTime="101010",
        StudyDescription="XRAY",
        ReferringPhysicianName="",
        SeriesNumber=1,
        InstanceNumber=1,
        BodyPartExamined="",
        PatientOrientation=["L", "F"],
    )
    if sop_class in (DX, FOR_PROCESSING):
        dataset.PresentationIntentType = "FOR PRESENTATION" if sop_class == DX else "FOR PROCESSING"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPClassUID = sop_class
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    return dataset
