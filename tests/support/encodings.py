"""One film in the many ways in which it may arrive."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate

from tests.support import films
from tests.support.films import DX, SC, changed, lut, radiograph
from tests.support.results import run


def _same(picture):
    return picture


@dataclass(frozen=True)
class Encoding:
    """Pictures are float32, from 0 to 1, with bone bright."""

    wrap: Callable = radiograph  # from the moved picture and its spacing to a dataset
    move: Callable = _same  # what becomes of the picture, and so of a mask on it
    zoom: tuple = (1, 1)  # by how much `move` makes the stored rows and columns finer
    tags: dict = field(default_factory=dict)
    convert: tuple = ()  # a DCMTK command to put the file through

    def write(self, picture, spacing_mm, path):
        spacing = [spacing_mm / zoom for zoom in self.zoom]
        films.save(changed(self.wrap(self.move(picture), spacing), **self.tags), path)
        if self.convert:
            run(*self.convert, path, path.with_suffix(".converted"))
            path.with_suffix(".converted").replace(path)
        return path


def _stored(**how):
    return lambda picture, spacing: radiograph(picture, spacing, **how)


def _resized(down, across):
    def move(picture):
        shape = round(picture.shape[1] * across), round(picture.shape[0] * down)
        return cv2.resize(picture, shape, interpolation=cv2.INTER_LINEAR)

    return Encoding(move=move, zoom=(down, across))


def _lying(turns, mirrored, orientation):
    def move(picture):
        return np.ascontiguousarray(np.rot90(picture[:, ::-1] if mirrored else picture, turns))

    return Encoding(move=move, tags={"PatientOrientation": orientation})


def _bordered(grey):
    return lambda picture: np.pad(picture, ((60, 25), (90, 45)), constant_values=grey)


def _padded(signed):
    """The border holds values beyond the bright end of the image, and the header names them."""

    def wrap(picture, spacing):
        stored = np.rint(picture * 3000 + 100).astype(np.int16 if signed else np.uint16)
        stored[picture < 0] = 4000
        dataset = radiograph(picture, spacing)
        if signed:
            stored -= 5000
            stored[:5] += 1
        dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.add_new("PixelPaddingValue", "SS" if signed else "US", -1000 if signed else 4000)
        if signed:
            dataset.add_new("PixelPaddingRangeLimit", "SS", -999)
        return dataset

    return Encoding(wrap, move=_bordered(-1))


def _behind_table(keyword):
    """Stored on a curve that the table straightens."""

    def wrap(picture, spacing):
        table = lut(np.linspace(0, 1, 4096) ** 2 * 65535)
        if keyword == "ModalityLUTSequence":
            table[0].ModalityLUTType = "US"
        return radiograph(np.sqrt(picture.clip(0)), spacing, **{keyword: table})

    return Encoding(wrap)


def _as_rgb(picture, spacing):
    dataset = radiograph(picture, spacing, sop_class=SC, bits=8)
    dataset.set_pixel_data(np.dstack([dataset.pixel_array] * 3), "RGB", 8, generate_instance_uid=False)
    return dataset


def _high_bits(picture, spacing):
    dataset = radiograph(picture, spacing)
    return changed(dataset, PixelData=(dataset.pixel_array << 4).tobytes(), HighBit=15)


def _dirty_bits(picture, spacing):
    dataset = radiograph(picture, spacing)
    stored = dataset.pixel_array.copy()
    stored[::3] |= 0x8000
    return changed(dataset, PixelData=stored.tobytes())


def _jpeg_2000(picture, spacing):
    dataset = radiograph(picture, spacing)
    dataset.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    return dataset


def as_htj2k(dataset, folder, syntax=uid.HTJ2KLossless):
    """By OpenJPH, which shares no code with the decoder. For unsigned pixels."""
    picture, compressed = folder / "htj2k.pgm", folder / "htj2k.j2c"
    heading = f"P5\n{dataset.Columns} {dataset.Rows}\n{2**dataset.BitsStored - 1}\n"
    picture.write_bytes(heading.encode() + dataset.pixel_array.astype(">u2").tobytes())
    how = ("-qstep", 0.0005) if syntax == uid.HTJ2K else ("-reversible", "true")
    order = "RPCL" if syntax == uid.HTJ2KLosslessRPCL else "LRCP"
    run("ojph_compress", "-i", picture, "-o", compressed, "-prog_order", order, *how)
    dataset.add_new("PixelData", "OB", encapsulate([compressed.read_bytes()]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _magnified(picture, spacing):
    return radiograph(picture, np.multiply(spacing, 1.25), EstimatedRadiographicMagnificationFactor="1.25")


def _calibrated(picture, spacing):
    return radiograph(picture, np.multiply(spacing, 1.3), PixelSpacing=[f"{size:.6g}" for size in spacing])


TRANSCODINGS = {
    "implicit": Encoding(convert=("dcmconv", "+ti")),
    "big endian": Encoding(convert=("dcmconv", "+tb")),
    "deflated": Encoding(convert=("dcmconv", "+td")),
    "no file header": Encoding(convert=("dcmconv", "+ti", "-F")),
    "JPEG lossless": Encoding(convert=("dcmcjpeg", "+e1")),
    "JPEG lossless, predictor 6": Encoding(convert=("dcmcjpeg", "+el")),
    "JPEG-LS": Encoding(convert=("dcmcjpls",)),
    "RLE": Encoding(convert=("dcmcrle",)),
}

ENCODINGS = {
    "plain": Encoding(),
    "MONOCHROME1, 15 bits": Encoding(_stored(inverted=True, bits=15)),
    "MONOCHROME1, INVERSE": Encoding(_stored(inverted=True, sop_class=DX, PresentationLUTShape="INVERSE")),
    "8 bits": Encoding(_stored(bits=8)),
    "16 bits": Encoding(_stored(bits=16)),
    "signed": Encoding(_stored(signed=True)),
    "signed MONOCHROME1": Encoding(_stored(signed=True, inverted=True, bits=16)),
    "unused low bits": Encoding(_high_bits),
    "dirty high bits": Encoding(_dirty_bits),
    "rescale": Encoding(tags={"RescaleSlope": "2.5", "RescaleIntercept": "-1024"}),
    "negative rescale": Encoding(
        _stored(inverted=True, PhotometricInterpretation="MONOCHROME2", RescaleSlope=-1, RescaleIntercept=0)
    ),
    "Modality LUT": _behind_table("ModalityLUTSequence"),
    "VOI LUT": _behind_table("VOILUTSequence"),
    "VOI LUT that clips": Encoding(tags={"VOILUTSequence": lut(np.arange(1024) * 64, first=1000)}),
    "narrow window": Encoding(tags={"WindowCenter": [1000, 2000], "WindowWidth": [400, 4000]}),
    "DX": Encoding(_stored(sop_class=DX, PresentationLUTShape="IDENTITY")),
    "Secondary Capture": Encoding(_stored(sop_class=SC)),
    "grey as RGB": Encoding(_as_rgb),
    "magnification factor": Encoding(_magnified),
    "calibrated": Encoding(_calibrated),
    "padding": _padded(signed=False),
    "signed padding range": _padded(signed=True),
    "grey collimator": Encoding(move=_bordered(0.6)),
    "white collimator": Encoding(move=_bordered(1)),
    "finer detector": _resized(2, 2),
    "unequal spacing": _resized(1, 1.5),
    "mirrored": _lying(0, True, ["R", "F"]),
    "upside down": _lying(2, True, ["L", "H"]),
    "half turn": _lying(2, False, ["R", "H"]),
    "turned left": _lying(1, False, ["F", "R"]),
    "turned right": _lying(3, False, ["H", "L"]),
    "mirrored, turned left": _lying(1, True, ["F", "L"]),
    "mirrored, turned right": _lying(3, True, ["H", "R"]),
    "upright, no tag": _lying(0, False, ""),
    "half turn, no tag": _lying(2, False, ""),
    "turned left, no tag": _lying(1, False, None),
    "JPEG 2000": Encoding(_jpeg_2000),
    **TRANSCODINGS,
}
