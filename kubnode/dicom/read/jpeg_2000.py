"""A pydicom plugin that decodes JPEG 2000 with OpenJPEG's threads, which pydicom's own plugins leave off."""

from imagecodecs import jpeg2k_decode
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from kubnode.parallel import worker_count

PLUGIN = "imagecodecs on all cores"


def is_available(syntax: str) -> bool:
    return syntax in uid.JPEG2000TransferSyntaxes


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytearray:
    frame = jpeg2k_decode(codestream, planar=False, numthreads=worker_count())
    runner.set_option("bits_allocated", 8 * frame.itemsize)  # by the codestream's precision
    if frame.ndim == 3:
        runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # OpenJPEG undoes these
        runner.set_option("photometric_interpretation", "RGB")
    return bytearray(frame.astype(frame.dtype.newbyteorder("<"), copy=False).data)


for _syntax in uid.JPEG2000TransferSyntaxes:
    if _syntax not in (uid.JPEG2000MCLossless, uid.JPEG2000MC):  # pydicom has no decoder for these
        get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
