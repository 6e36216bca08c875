"""From Pixel Data to frames of stored values.

A compressed frame is checked first: a decoder trusts the size in the codestream, however large, and some fill
in whatever is missing.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from kubnode.dicom import tags
from kubnode.dicom.memory import raise_if_lack_of_memory, require_memory
from kubnode.dicom.read import jpeg_2000
from kubnode.dicom.read.errors import MAX_PIXELS, Unreadable
from kubnode.dicom.syntaxes import decodable_syntaxes
from kubnode.parallel import map_shared

Stored = NDArray[np.integer[Any]]

# One decoder to a syntax, so that the same file gives the same pixels whatever else is installed.
_PLUGINS = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, jpeg_2000.PLUGIN),
    uid.JPEGBaseline8Bit: "pillow",
}
_LOSSY = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
_MAX_OVERSHOOT = 1 / 16  # of the range of Bits Stored
_CODEC_BYTES_PER_SAMPLE = 16  # at most: OpenJPEG holds the stream, its blocks, and two copies in 32 bits
_CODEC_SPARE_BYTES = 2**23
_TINT = 16  # levels of 255 between a pixel's channels, above JPEG's colour noise
_TINTED_SHARE = 0.02  # a coloured marker or arrow does not make a colour image

_IMAGE_GROUP = 0x0028
_END = b"\xff\xd9"
_JPEG_START = b"\xff\xd8"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_RLE_SPARE_BYTES = 128  # its header, and padding


def transfer_syntax(dataset: Dataset) -> uid.UID:
    declared = tags.text(getattr(dataset, "file_meta", Dataset()), "TransferSyntaxUID")
    return uid.UID(declared or uid.ExplicitVRLittleEndian)


def decode(dataset: Dataset) -> Stored:
    """The first frame. Colour comes as 8-bit RGB."""
    [frame] = decode_frames(dataset, 1)
    return frame


def decode_frames(dataset: Dataset, count: int) -> Iterator[Stored]:
    """The first `count` frames, one at a time."""
    syntax = transfer_syntax(dataset)
    _check_syntax(dataset, syntax)
    with _as_unreadable():
        _check_size(dataset, syntax, count)
        for frame in _frames(dataset, syntax, count):
            if tags.term(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
                frame = apply_color_lut(frame, dataset)[..., :3]
            if frame.ndim == 3 and frame.itemsize == 2:
                frame = (frame >> max(int(frame.max()).bit_length() - 8, 0)).astype(np.uint8)
            yield frame


def decode_shared(dataset: Dataset, count: int) -> Iterator[Stored]:
    """As `decode_frames`. Other processes help with frames that are slow to decompress."""
    syntax = transfer_syntax(dataset)
    _check_syntax(dataset, syntax)
    if count == 1 or not syntax.is_compressed:
        return decode_frames(dataset, count)
    with _as_unreadable():
        _check_size(dataset, syntax, count)
        frames = generate_frames(dataset.PixelData, number_of_frames=tags.frame_count(dataset))
        return map_shared(decode, [_with_one_frame(dataset, frame) for frame in islice(frames, count)])


def _with_one_frame(dataset: Dataset, frame: bytes) -> Dataset:
    single = Dataset({tag: element for tag, element in dataset.items() if tag >> 16 == _IMAGE_GROUP})
    single.pop("NumberOfFrames", None)
    single.file_meta = FileMetaDataset()
    single.file_meta.TransferSyntaxUID = transfer_syntax(dataset)
    single.add_new("PixelData", "OB", encapsulate([frame]))
    return single


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except tags.MALFORMED as error:
        raise_if_lack_of_memory(error)
        detail = " ".join(str(error).split()).rpartition("plugins: ")[2][:120].rstrip(".")
        raise Unreadable(
            f"The pixel data are damaged or wrongly described, and cannot be decoded ({detail})."
        ) from error


def is_colour(frame: Stored) -> bool:
    """False for a grey picture that is merely stored as RGB."""
    return frame.ndim == 3 and bool(np.mean(np.ptp(frame[::4, ::4], axis=2) > _TINT) > _TINTED_SHARE)


def one_channel(frame: Stored) -> Stored:
    if frame.ndim == 2:
        return frame
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY), dtype=np.uint8)


def _frames(dataset: Dataset, syntax: uid.UID, count: int) -> Iterator[Stored]:
    bits, high_bit = int(dataset.BitsStored), int(tags.number(dataset, "HighBit") or 0)
    # Old devices may leave the unused bits at the low end.
    shift = high_bit + 1 - bits if bits <= high_bit < dataset.BitsAllocated else 0
    options: dict[str, Any] = {"decoding_plugin": _PLUGINS.get(syntax, ""), "bits_stored": bits + shift}
    decoder = get_decoder(syntax)
    samples = int(dataset.Rows) * int(dataset.Columns) * int(dataset.SamplesPerPixel)
    codec_bytes = samples * _CODEC_BYTES_PER_SAMPLE + _CODEC_SPARE_BYTES
    if syntax in uid.JPEGTransferSyntaxes and syntax not in _PLUGINS:
        require_memory(codec_bytes)  # GDCM would abort the process
    lossy = syntax in _LOSSY and tags.text(dataset, "LossyImageCompression") != "00"
    try:
        # To find a compressed frame by its index, pydicom walks over all those before it.
        decoded = (
            decoder.iter_array(dataset, **options)
            if count > 1
            else [decoder.as_array(dataset, index=0, **options)]
        )
        for frame, _ in islice(decoded, count):
            native = _low_bits(frame.astype(frame.dtype.newbyteorder("="), copy=False), bits + shift, lossy)
            yield native >> shift if shift else native
    except RuntimeError:
        # pydicom keeps only the text of a codec's error, and that is the same for damage as for no memory.
        require_memory(codec_bytes)
        raise


def _low_bits(frame: Stored, bits: int, lossy: bool) -> Stored:
    """A codestream may be deeper than Bits Stored. The bits above are no part of a value (PS3.5 8.1.1)."""
    unused = 8 * frame.itemsize - bits
    if unused <= 0:
        return frame
    lowest = -(2 ** (bits - 1)) if frame.dtype.kind == "i" else 0
    highest = lowest + 2**bits - 1
    beyond = max(lowest - int(frame.min()), int(frame.max()) - highest)
    if beyond <= 0:
        return frame
    if lossy and beyond <= _MAX_OVERSHOOT * 2**bits:  # ringing at an edge: masking would turn white to black
        return np.clip(frame, lowest, highest)
    return frame << unused >> unused


def _check_syntax(dataset: Dataset, syntax: uid.UID) -> None:
    if syntax in decodable_syntaxes():
        return
    if syntax != uid.JPEGExtended12Bit:
        name = syntax.name if syntax.is_valid else "which is malformed"
        raise Unreadable(f"The transfer syntax, {name}, cannot be decoded. Send the image uncompressed.")
    if tags.number(dataset, "BitsStored") != 8:
        raise Unreadable(
            "The image is 12-bit JPEG, whose decoder is not installed. "
            "Send it uncompressed, or install kubnode[jpeg12]."
        )


def _check_size(dataset: Dataset, syntax: uid.UID, count: int) -> None:
    rows, columns = (int(tags.number(dataset, keyword) or 0) for keyword in ("Rows", "Columns"))
    if rows * columns > MAX_PIXELS:
        raise Unreadable(f"The image has {rows} x {columns} pixels; the limit is {MAX_PIXELS:,}.")
    content = next(iter(tags.values(dataset, "PixelData")), None)
    if not content or not isinstance(content, bytes):
        raise Unreadable("The file is truncated or incomplete: it has no pixel data.")
    rows, columns, samples, bits = (
        _required(dataset, keyword) for keyword in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated")
    )
    if samples not in (1, 3):
        raise Unreadable(f"The image has {samples} samples to a pixel; only 1 and 3 can be read.")
    if bits not in (8, 16):
        raise Unreadable(f"The image has {bits} bits to a sample; only 8 and 16 can be read.")
    if not syntax.is_compressed:
        subsampled = tags.term(dataset, "PhotometricInterpretation") == "YBR_FULL_422"
        expected = count * rows * columns * (2 if subsampled else samples) * bits // 8
        if len(content) < expected:
            raise Unreadable(f"The file is truncated: it has {len(content):,} of {expected:,} pixel bytes.")
        return
    frames = generate_frames(content, number_of_frames=tags.frame_count(dataset))
    for _ in range(count):
        frame = next(frames, b"")
        if syntax == uid.RLELossless:
            check_runs(frame, rows * columns * samples * bits // 8)
        else:
            check_codestream(frame, rows, columns, samples)


def _required(dataset: Dataset, keyword: str) -> int:
    value = tags.number(dataset, keyword)
    if not value or value < 0:
        raise Unreadable(f"The header lacks {keyword}, so the pixels cannot be read.")
    return int(value)


def check_codestream(frame: bytes, rows: int, columns: int, samples: int) -> None:
    if frame.rfind(_END) < 0:
        raise Unreadable("The file is truncated: its compressed pixel data end early.")
    found = _jpeg_size(frame) if frame.startswith(_JPEG_START) else _jpeg_2000_size(frame)
    if found != (rows, columns, samples):
        raise Unreadable(
            f"The header gives {rows} x {columns} x {samples} samples, "
            f"but the compressed pixel data hold {' x '.join(map(str, found))}."
        )


def check_runs(frame: bytes, decoded_bytes: int) -> None:
    """RLE states no size, and two bytes may stand for 128. No encoder needs more than two for one."""
    if not frame:
        raise Unreadable("The file is truncated: its compressed pixel data end early.")
    if len(frame) > 2 * decoded_bytes + _RLE_SPARE_BYTES:
        raise Unreadable("The compressed pixel data hold more samples than the header gives.")


def _jpeg_size(frame: bytes) -> tuple[int, ...]:
    at = len(_JPEG_START)
    while (marker := frame[at + 1]) not in _JPEG_FRAME_MARKERS:
        at += 1 if marker == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">HHB", frame, at + 5)


def _jpeg_2000_size(frame: bytes) -> tuple[int, ...]:
    at = frame.index(_JPEG_2000_START)  # some senders wrap it in a JP2 box
    right, bottom, left, top, samples = struct.unpack_from(">4I16xH", frame, at + 8)
    return bottom - top, right - left, samples
