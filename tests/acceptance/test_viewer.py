"""What a radiologist sees in OHIF, read from screenshots. They stay in each test's temporary folder."""

from functools import partial

import cv2
import numpy as np
import pytest

from kubnode.dicom.write import seg as segmentation
from kubnode.findings import CtStone, FilmStone
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import THREE_STONES, make_phantom
from kubnode.pipeline import process_dataset, process_series
from tests.support import films
from tests.support.ohif import ohif
from tests.support.orthanc import Orthanc
from tests.support.programs import wait_until
from tests.support.results import Dictated

PANE = "[data-cy=viewport-pane]"
THUMBNAIL = "[data-cy=study-browser-thumbnail]"
NO_THUMBNAIL = "[data-cy=study-browser-thumbnail-no-image]"
REDRAW_UNTIL_OUTLINED = f"""() => {{
    cornerstone.getEnabledElements().forEach(element => element.viewport.render());
    return document.querySelector("{PANE} svg.svg-layer")?.textContent;
}}"""


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    orthanc = Orthanc(tmp_path_factory.mktemp("orthanc"), plugins=["libOrthancDicomWeb.so"])
    with orthanc, ohif(orthanc) as open_study:
        yield orthanc, open_study


class Viewport:
    """The viewer's page, open on a phantom's film."""

    def __init__(self, page, phantom):
        self.page, self.film = page, (phantom.pixels >> 4).astype(np.uint8)

    def show(self, series, source, path, marks):
        """Open a series, and wait for `source` with colour where `marks` says. RGB, on `source`'s grid."""
        self._wait_for(self.film, path, marks=[])  # as a reader would, before opening a result
        self.page.locator(series).dblclick()
        if "'SR'" in series:
            # OHIF tells its drawing tool which outlines are the report's in a React effect, which asks for no
            # new drawing. If the film was drawn first, they appear only with the next one, as after a zoom.
            self.page.wait_for_function(REDRAW_UNTIL_OUTLINED, polling=1000)
        return self._wait_for(source, path, marks)

    def _wait_for(self, source, path, marks):
        def shown():
            self.page.locator(PANE).screenshot(path=path)
            picture = register(cv2.imread(str(path))[..., ::-1], source)
            return [picture] if picture is not None and all(coloured(picture)[m].any() for m in marks) else []

        return wait_until(shown, f"the picture and its marks; see {path}", 180)[0]


class Study(Viewport):
    """A phantom and its results, open in the viewer. The findings are the phantom's own stones."""

    def __init__(self, viewer, phantom, dataset):
        orthanc, open_study = viewer
        stones = tuple(
            FilmStone(number, stone.side, stone.site, None, stone.long_axis_mm, 5.0, 0.9, stone.mask)
            for number, stone in enumerate(phantom.stones, 1)
        )
        self.phantom, self.result = phantom, process_dataset(dataset, Dictated(stones))
        for instance in (dataset, *self.result.objects.values()):
            orthanc.store(instance)
        super().__init__(open_study(dataset.StudyInstanceUID), phantom)

    def show_on_film(self, modality, path):
        series = f"{NO_THUMBNAIL}:has(:text-is('{modality}'))"
        return self.show(series, self.film, path, [stone.mask.box for stone in self.phantom.stones])


def register(screenshot, source):
    """The screenshot, moved and scaled onto the grey picture `source` by the features that they share."""
    sift, scale = cv2.SIFT_create(1500, contrastThreshold=0.02), 900 / len(source)
    small = cv2.resize(source, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    here, here_features = sift.detectAndCompute(cv2.cvtColor(screenshot, cv2.COLOR_RGB2GRAY), None)
    there, there_features = sift.detectAndCompute(small, None)
    if len(here) < 50:
        return None
    matches = cv2.BFMatcher(crossCheck=True).match(here_features, there_features)
    pairs = np.float32([(here[match.queryIdx].pt, there[match.trainIdx].pt) for match in matches])
    move, agreeing = cv2.estimateAffinePartial2D(pairs[:, 0].copy(), pairs[:, 1].copy())
    return cv2.warpAffine(screenshot, move / scale, source.shape[::-1]) if agreeing.sum() >= 50 else None


def coloured(picture):
    """Yellow, amber or green. The film is grey, and the viewer's own controls are blue."""
    return picture[..., 1].astype(int) - picture[..., 2] > 30


def assert_segments_lie_on_the_stones(study, path):
    drawn, phantom = coloured(study.show_on_film("SEG", path)), study.phantom
    stones = np.any([stone.mask.on(drawn.shape) for stone in phantom.stones], axis=0)
    away_mm = cv2.distanceTransform((~stones).astype(np.uint8), cv2.DIST_L2, 5) * phantom.spacing_mm
    for stone in phantom.stones:
        assert drawn[stone.mask.box][stone.mask.pixels].mean() > 0.9
    assert away_mm[drawn].max() < 2


@pytest.fixture
def study(viewer):
    phantom = make_phantom(shape=(1061, 871))  # odd, so that a Segmentation's frames start within a byte
    opened = Study(viewer, phantom, phantom.dataset())
    yield opened
    opened.page.close()


def test_the_capture_shows_as_it_was_drawn(study, tmp_path):
    drawn = study.result.overlay
    grey = cv2.cvtColor(drawn, cv2.COLOR_RGB2GRAY)
    series = f"{THUMBNAIL}:has-text('AI research: 3 stones')"
    shown = study.show(series, grey, tmp_path / "sc.png", [coloured(drawn)])
    assert np.abs(shown.astype(int) - drawn).mean() < 5
    assert coloured(shown)[coloured(drawn)].mean() > 0.8


def test_the_report_outlines_each_stone_and_gives_its_size(study, tmp_path):
    drawn = coloured(study.show_on_film("SR", tmp_path / "sr.png"))
    labels = study.page.locator("[data-cy=viewport-pane] svg.svg-layer").text_content()
    for stone in study.phantom.stones:
        rim = cv2.morphologyEx(stone.mask.on(drawn.shape).astype(np.uint8), cv2.MORPH_GRADIENT, None) > 0
        assert drawn[rim].mean() > 0.3  # the line is dashed
        assert f"Long axis: {stone.long_axis_mm:.2f} mm" in labels


def test_each_segment_is_drawn_on_its_stone(study, tmp_path):
    assert_segments_lie_on_the_stones(study, tmp_path / "seg.png")


def test_a_single_segment_is_drawn_on_a_full_size_inverted_film(viewer, tmp_path):
    phantom = make_phantom(seed=1, stones=THREE_STONES[:1], spacing_mm=0.1)
    study = Study(viewer, phantom, films.full_size_cr(phantom.pixels, 0.1))
    assert_segments_lie_on_the_stones(study, tmp_path / "seg.png")


def test_stones_that_share_a_segment_are_all_drawn(viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(segmentation, "MAX_PIXEL_BYTES", 0)
    phantom = make_phantom(shape=(1061, 871))
    study = Study(viewer, phantom, phantom.dataset())
    assert len(study.result.objects["seg"].SegmentSequence) == 1
    assert_segments_lie_on_the_stones(study, tmp_path / "seg.png")
    study.page.close()


def test_a_ct_segment_is_drawn_on_its_stone_and_not_on_the_next_slice(viewer, tmp_path):
    orthanc, open_study = viewer
    phantom = make_ct_phantom(stones=THREE_STONES[:1], slice_mm=4, span_mm=(-130, -85))
    [truth], slices = phantom.stones, phantom.datasets()
    stone = CtStone(1, truth.side, truth.site, None, truth.long_axis_mm, 100, 800, 900, 0.9, truth.mask)
    for instance in (*slices, process_series(slices, Dictated((stone,)), ["seg"]).objects["seg"]):
        orthanc.store(instance)
    page = open_study(slices[0].StudyInstanceUID)
    pane, stones = page.locator(PANE), truth.mask.on(phantom.hu.shape)

    def shows_its_part_of_the_stone(index):
        pane.screenshot(path=tmp_path / f"{index}.png")
        grey = np.interp(phantom.hu[index], (-160, 240), (0, 255)).astype(np.uint8)
        picture = register(cv2.imread(str(tmp_path / f"{index}.png"))[..., ::-1], grey)
        if picture is None or f"({index + 1}/{len(slices)})" not in pane.inner_text():
            return False
        drawn, near = coloured(picture), cv2.dilate(stones[index].astype(np.uint8), None, iterations=2) > 0
        return drawn[stones[index]].sum() >= 0.85 * stones[index].sum() and not drawn[~near].any()

    wait_until(partial(shows_its_part_of_the_stone, 0), "the first slice", 180)
    page.locator(f"{NO_THUMBNAIL}:has(:text-is('SEG'))").dblclick()
    for index in range(truth.mask.box[0].start, truth.mask.box[0].stop + 1):  # OHIF opens at the first
        wait_until(partial(shows_its_part_of_the_stone, index), f"slice {index}; see {tmp_path}", 180)
        pane.hover()
        page.mouse.wheel(0, 100)
    page.close()
