import cv2
import numpy as np

from kubnode.datasets import KnownFilms, fingerprint
from kubnode.datasets.wrap import wrap_image
from kubnode.dicom.read.film import read_film
from kubnode.findings import Film
from tests.support import films
from tests.support.datasets import write_picture


def test_fingerprint_is_the_one_that_stored_bundles_hold():
    rows, columns = np.indices((301, 257))
    pixels = ((rows * rows * 7 + columns * columns * 13 + rows * columns * 29) % 65521).astype(np.uint16)
    assert fingerprint(Film(pixels)) == "ff28fe00fc02fc06601fe03f407f20ff81fc97f885e093e033c12dc34f83cdc7"


def test_real_film_is_known_in_any_form_and_no_other_film_is(shared_data, tmp_path):
    paths = sorted((shared_data / "radiographs" / "abdomen").glob("unifesp-*"))
    originals = [read_film(wrap_image(path)) for path in paths]
    prints = [fingerprint(film) for film in originals]
    assert len(prints) > 20
    for number, each in enumerate(prints):
        assert each not in KnownFilms(prints[:number])
    for film, each in list(zip(originals, prints, strict=True))[::6]:
        grey = (film.pixels >> 8).astype(np.uint8)
        copies = [
            wrap_image(write_picture(tmp_path / "lossy.jpg", grey, quality=60)),
            wrap_image(write_picture(tmp_path / "negative.png", ~grey)),
            films.radiograph(cv2.resize(film.pixels, None, fx=1.7, fy=1.7), bits=15, inverted=True),
            films.radiograph(np.clip(grey, *np.percentile(grey, (2, 98))) ** 0.7, bits=8),
        ]
        assert all(fingerprint(read_film(copy)) in KnownFilms([each]) for copy in copies)
