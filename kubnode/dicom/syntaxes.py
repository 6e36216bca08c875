"""The storage classes and transfer syntaxes in which a radiograph or a CT series may come."""

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

FOR_PROCESSING_CLASS = uid.DigitalXRayImageStorageForProcessing
CAPTURE_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)
RADIOGRAPH_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    FOR_PROCESSING_CLASS,
    *CAPTURE_CLASSES,
)
CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)

_PREFERENCE = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLSNearLossless,
    uid.HTJ2K,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)


def decodable_syntaxes() -> list[uid.UID]:
    """Best first, and the lossy ones last, so that no sender degrades a film for our sake."""
    # The other plugins read only the 8-bit form of 12-bit JPEG. If we decline it, the sender decompresses.
    has_jpeg_12 = "pylibjpeg" in get_decoder(uid.JPEGExtended12Bit).available_plugins
    return [syntax for syntax in _PREFERENCE if has_jpeg_12 or syntax != uid.JPEGExtended12Bit]
