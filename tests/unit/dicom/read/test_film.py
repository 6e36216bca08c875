import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.film import read_film, read_radiograph
from kubnode.dicom.read.pixels import decode
from kubnode.dicom.syntaxes import decodable_syntaxes
from kubnode.findings import SideBasis, SizeBasis
from kubnode.geometry import Orientation
from tests.support import films
from tests.support.encodings import ENCODINGS, as_htj2k
from tests.support.films import item, lut, radiograph
from tests.support.results import picture, run, unit_range

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

PICTURE = picture()


def film(**attributes):
    return read_film(radiograph(PICTURE, **attributes))


def assert_shows(pixels, expected, tolerance=0.005):
    assert np.abs(pixels / 65535 - unit_range(expected)).max() < tolerance


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_greys_spacing_and_orientation(name, tmp_path):
    encoding = ENCODINGS[name]
    read = read_film(read_file(encoding.write(PICTURE, 0.4, tmp_path / "film.dcm")))
    expected = encoding.move(PICTURE)
    assert_shows(read.pixels, expected.clip(0))
    assert not read.pixels[expected < 0].any()
    assert np.multiply(read.spacing_mm, encoding.zoom) == pytest.approx(0.4, rel=1e-4)
    if encoding.tags.get("PatientOrientation"):
        assert_shows(read.orientation.apply(read.pixels), PICTURE)


def test_inverse_presentation_shape_inverts_monochrome2():
    assert_shows(film(PresentationLUTShape="INVERSE").pixels, -PICTURE)


def test_falling_voi_lut_inverts():
    assert_shows(film(VOILUTSequence=lut(np.linspace(65535, 0, 4096))).pixels, -PICTURE)


def test_voi_lut_with_level_ends_clips_nothing():
    ramp = np.clip((np.arange(4096) - 1500) * 64, 0, 64000)
    assert_shows(film(VOILUTSequence=lut(ramp)).pixels, PICTURE)


@pytest.mark.parametrize("conversion", ["+ti", "+tb"])
def test_lut_of_a_signed_image_survives_transcoding(conversion, tmp_path):
    table = lut(np.linspace(0, 1, 4096) ** 2 * 65535, first=-2048)
    path = films.save(radiograph(PICTURE, signed=True, VOILUTSequence=table), tmp_path / "film.dcm")
    run("dcmconv", conversion, path, tmp_path / "converted.dcm")
    assert_shows(read_film(read_file(tmp_path / "converted.dcm")).pixels, PICTURE**2)


@pytest.mark.parametrize("entry_type", ["u1", "<u2"])
def test_eight_bit_lut_is_read_packed_or_not(entry_type):
    table = lut(range(256), bits=8)
    table[0].LUTData = np.arange(255, -1, -1).astype(entry_type).tobytes()
    assert_shows(film(bits=8, ModalityLUTSequence=table).pixels, -PICTURE)


def test_grey_palette_is_read_as_grey():
    dataset = radiograph(PICTURE, sop_class=films.SC, bits=8, PhotometricInterpretation="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(
            f"{colour}PaletteColorLookupTableData", "OW", (np.arange(256, dtype="<u2") * 257).tobytes()
        )
    assert_shows(read_film(dataset).pixels, PICTURE)


@pytest.mark.parametrize("name", ["8 bits", "grey as RGB"])
def test_lossy_jpeg_is_read(name, tmp_path):
    run(
        "dcmcjpeg",
        "+eb",
        "+q",
        98,
        ENCODINGS[name].write(PICTURE, 0.4, tmp_path / "a.dcm"),
        tmp_path / "b.dcm",
    )
    assert_shows(read_film(read_file(tmp_path / "b.dcm")).pixels, PICTURE, tolerance=0.03)


@pytest.mark.parametrize(
    ("attributes", "spacing", "basis"),
    [
        ({"ImagerPixelSpacing": [0.2, 0.1]}, (0.2, 0.1), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0.2, 0.2]}, (0.2, 0.2), SizeBasis.DETECTOR),
        (
            {"PixelSpacing": [0.2, 0.2], "ImagerPixelSpacing": [0.2001, 0.2001]},
            (0.2, 0.2),
            SizeBasis.DETECTOR,
        ),
        ({"PixelSpacing": [0.16, 0.16], "ImagerPixelSpacing": [0.2, 0.2]}, (0.16, 0.16), "calibrated"),
        ({"PixelSpacing": [0.1, 0.1], "ImagerPixelSpacing": [0.2, 0.2]}, (0.2, 0.2), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0.25, 0.25], "ImagerPixelSpacing": [0.2, 0.2]}, (0.2, 0.2), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0.15, 0.2], "ImagerPixelSpacing": [0.2, 0.2]}, (0.2, 0.2), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0.2646, 0.2646], "ImagerPixelSpacing": [0.3, 0.3]}, (0.3, 0.3), "detector"),
        ({"PixelSpacing": [0.2, 0.2], "NominalScannedPixelSpacing": [0.5, 0.5]}, (0.2, 0.2), "detector"),
        (
            {"ImagerPixelSpacing": [0.2, 0.2], "EstimatedRadiographicMagnificationFactor": 2},
            (0.2, 0.2),
            SizeBasis.DETECTOR,
        ),
        ({"PixelSpacing": [0.2, 0.2], "PixelSpacingCalibrationType": "GEOMETRY"}, (0.2, 0.2), "calibrated"),
        (
            {
                "PixelSpacing": [0.2, 0.2],
                "ImagerPixelSpacing": [0.2, 0.2],
                "EstimatedRadiographicMagnificationFactor": 1.25,
            },
            (0.16, 0.16),
            SizeBasis.MAGNIFICATION_CORRECTED,
        ),
        (
            {"ImagerPixelSpacing": [0.2, 0.2], "EstimatedRadiographicMagnificationFactor": 0},
            (0.2, 0.2),
            "detector",
        ),
        ({"NominalScannedPixelSpacing": [0.3, 0.3]}, (0.3, 0.3), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.2, 0.2]}, (0.2, 0.2), SizeBasis.DETECTOR),
        ({"PixelSpacing": [0, 0]}, None, None),
        ({"PixelSpacing": [-1, 1]}, None, None),
        ({"PixelSpacing": [100, 100]}, None, None),
        ({"PixelSpacing": ["nan", "nan"]}, None, None),
        ({}, None, None),
    ],
)
def test_spacing_says_what_it_rests_on(attributes, spacing, basis):
    read = film(spacing_mm=None, **attributes)
    assert (read.spacing_mm, read.size_basis) == (spacing, basis)


def test_spacing_with_a_decimal_comma_is_read(tmp_path):
    path = films.save(radiograph(PICTURE, 0.25), tmp_path / "film.dcm")
    path.write_bytes(path.read_bytes().replace(b"0.25\\0.25", b"0,25\\0,25"))
    assert read_film(read_file(path)).spacing_mm == (0.25, 0.25)


def test_aspect_ratio_gives_the_shape_of_a_pixel_without_a_spacing():
    assert film(spacing_mm=None, PixelAspectRatio=[3, 2]).pixel_size == (1.5, 1)


@pytest.mark.parametrize(
    ("name", "size", "basis"),
    [
        ("spacing-103", 0.5 / 1.5, SizeBasis.MAGNIFICATION_CORRECTED),  # its calibration claims a factor of 2
        ("spacing-104", 0.5 / 1.5, SizeBasis.MAGNIFICATION_CORRECTED),
        ("spacing-203", 0.5 / 1.5, SizeBasis.MAGNIFICATION_CORRECTED),
        ("spacing-204", 0.5 / 1.5, SizeBasis.MAGNIFICATION_CORRECTED),
        ("cr-modality-lut", 0.15, SizeBasis.DETECTOR),
    ],
)
def test_spacing_of_public_test_files(name, size, basis, shared_data):
    read = read_radiograph(read_file(shared_data / "dicom" / f"{name}.dcm")).film
    assert (read.spacing_mm, read.size_basis) == ((size, size), basis)


def test_real_pa_film_with_zero_spacing_is_neither_flipped_nor_measured(shared_data):
    read = read_film(read_file(shared_data / "dicom" / "cr-philips-mono1-j2k.dcm"))
    assert (read.orientation, read.spacing_mm) == (Orientation(), None)


@pytest.mark.parametrize(
    ("attributes", "orientation", "basis"),
    [
        ({"ViewPosition": "PA"}, Orientation(), SideBasis.TAG),
        ({"PatientOrientation": ["RA", "FP"]}, Orientation(mirrored=True), SideBasis.TAG),
        ({"PatientOrientation": ""}, None, SideBasis.ASSUMED),
        ({"PatientOrientation": ["L", "L"]}, None, SideBasis.ASSUMED),
        ({"PatientOrientation": "AP"}, None, SideBasis.ASSUMED),
        ({"PatientOrientation": "", "ViewPosition": "PA"}, None, SideBasis.UNKNOWN),
        (
            {"PatientOrientation": None, "ViewCodeSequence": [item(CodeMeaning="postero-anterior")]},
            None,
            SideBasis.UNKNOWN,
        ),
    ],
)
def test_side_rests_on_the_tag_or_is_marked_as_assumed(attributes, orientation, basis):
    read = film(**attributes)
    assert (read.orientation, read.side_basis) == (orientation, basis)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"sop_class": films.FOR_PROCESSING}, "FOR PROCESSING"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"ViewPosition": "LL"}, "lateral"),
        ({"ViewPosition": "rpo"}, "oblique"),
        ({"PatientOrientation": ["A", "F"]}, "lateral"),
        ({"ViewCodeSequence": [item(CodeMeaning="left lateral")]}, "lateral"),
        ({"PatientAge": "003M"}, "under 2"),
        ({"PatientBirthDate": "20240601"}, "under 2"),
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image Storage"),
        ({"sop_class": films.SC, "Modality": "US"}, "US"),
    ],
)
def test_header_rules_out_what_the_model_cannot_judge(attributes, cause):
    with pytest.raises(OutOfScope, match=cause):
        film(**attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientAge": "000Y"},
        {"PatientBirthDate": "20250102"},
        {"PatientAge": "045Y", "PatientBirthDate": "20250101"},
        {"PatientAge": "002Y"},
        {"ViewPosition": "LLD"},
        {"BodyPartExamined": "CHEST"},
        {"NumberOfFrames": 1},
    ],
)
def test_placeholders_and_labels_rule_nothing_out(attributes):
    assert film(**attributes).shape == PICTURE.shape


def test_colour_several_frames_and_empty_pictures_are_not_judged():
    grey = radiograph(PICTURE, bits=8).pixel_array
    for pixels, interpretation, cause in [
        (np.dstack([grey, grey // 2, grey // 3]), "RGB", "colour"),
        (np.stack([grey, grey]), "MONOCHROME2", "2 frames"),
        (grey * 0, "MONOCHROME2", "blank"),
        (grey[:8], "MONOCHROME2", "too small"),
    ]:
        dataset = radiograph(PICTURE, sop_class=films.SC)
        dataset.set_pixel_data(pixels, interpretation, 8)
        with pytest.raises(OutOfScope, match=cause):
            read_film(dataset)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Rows": 20000, "Columns": 20000}, "the limit is 100,000,000"),
        ({"Rows": None}, "lacks Rows"),
        ({"PixelData": None}, "no pixel data"),
        ({"BitsAllocated": 32}, "32 bits"),
        ({"PhotometricInterpretation": None}, "Photometric Interpretation"),
        ({"RescaleSlope": "1e308"}, "Rescale Slope"),
    ],
)
def test_unreadable_image_names_the_cause(attributes, cause):
    with pytest.raises(Unreadable, match=cause):
        film(**attributes)


@pytest.mark.parametrize("name", ["plain", "deflated", "JPEG lossless", "JPEG-LS", "JPEG 2000", "RLE"])
def test_truncated_file_says_so(name, tmp_path):
    path = ENCODINGS[name].write(PICTURE, 0.4, tmp_path / "film.dcm")
    path.write_bytes(path.read_bytes()[:-700])
    with pytest.raises(Unreadable, match="truncated"):
        read_film(read_file(path))


@pytest.mark.parametrize("name", ["JPEG lossless", "JPEG-LS", "JPEG 2000", "RLE"])
def test_truncated_codestream_in_a_whole_file_is_not_filled_in(name, tmp_path):
    dataset = read_file(ENCODINGS[name].write(PICTURE, 0.4, tmp_path / "film.dcm"))
    dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData, number_of_frames=1))[:-700]])
    with pytest.raises(Unreadable, match=r"truncated|cannot be decoded"):
        read_film(dataset)


@pytest.mark.parametrize("name", ["JPEG lossless", "JPEG-LS", "JPEG 2000"])
@pytest.mark.parametrize(("rows", "columns"), [(83, 101), (64, 64)])
def test_codestream_of_another_size_than_its_header_is_never_decoded(name, rows, columns, tmp_path):
    dataset = read_file(ENCODINGS[name].write(PICTURE, 0.4, tmp_path / "film.dcm"))
    with pytest.raises(Unreadable, match="hold 101 x 83 x 1"):
        read_film(films.changed(dataset, Rows=rows, Columns=columns))


def test_unknown_transfer_syntax_is_named():
    dataset = radiograph(PICTURE)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(Unreadable, match="MPEG2"):
        read_film(dataset)


def test_every_offered_syntax_decodes_a_real_file_to_the_same_picture(shared_data):
    slices = [read_file(path) for path in sorted((shared_data / "dicom").glob("ct-syntax-*"))]
    offered = [one for one in slices if one.file_meta.TransferSyntaxUID in decodable_syntaxes()]
    pictures = [read_radiograph(one).film.pixels[128:384, 128:384].ravel() for one in offered]
    assert len(pictures) >= 12
    assert np.corrcoef(pictures).min() > 0.7


def test_lossy_syntaxes_are_offered_last():
    offered = decodable_syntaxes()
    assert offered[0] == uid.ExplicitVRLittleEndian
    assert offered.index(uid.JPEG2000) > max(
        offered.index(uid.RLELossless), offered.index(uid.JPEG2000Lossless)
    )


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_high_throughput_jpeg_2000_is_decoded(syntax, tmp_path):
    plain, compressed = radiograph(picture()), as_htj2k(radiograph(picture()), tmp_path, syntax)
    error = decode(read_file(films.save(compressed, tmp_path / "film.dcm"))).astype(int) - plain.pixel_array
    assert np.abs(error).max() <= (20 if syntax == uid.HTJ2K else 0)
