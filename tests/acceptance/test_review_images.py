"""The images of a review: fetched again, paired with a CT, outlined on a click, or not to be decoded."""

import signal
import subprocess
import sys
import threading
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from playwright.sync_api import expect

from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.images import case_images
from kubnode.admin.reviews.records import shared_pixels
from kubnode.phantom.kub import make_phantom
from kubnode.service.viewing_process import NotShown, Source, ViewingProcess
from kubnode.store.retention import remove_fetched_images
from tests.support.console import console, study
from tests.support.films import radiograph, save
from tests.support.programs import wait_until
from tests.support.query_archive import QueryArchive, old_study
from tests.support.reviewing import Reader, chromium
from tests.support.series import ct_series


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_backfills_purged_film_is_fetched_again_and_shown_beside_its_ct(tmp_path, browser):
    patient = {"PatientID": "PID1", "PatientName": "Test^Film", "PatientBirthDate": "19700101"}
    studies = [old_study(1, "negative"), *ct_series(StudyDate="20200104", AccessionNumber="CT1", **patient)]
    with QueryArchive(studies) as pacs, console(tmp_path, pacs=pacs.peer, review={"sample_share": 0}) as node:
        pacs.node_port = node.port
        dates = {"first_day": "2020-01-01", "last_day": "2020-01-05"}
        node.web.submit("/backfills", name="old", peer="pacs", modalities="CR,CT", **dates).raise_for_status()
        node.web.submit("/backfills/old/start")
        wait_until(lambda: "finished" in node.web.read("/backfills"), "the backfill", 120)
        remove_fetched_images(node.store, float("inf"))
        [film] = [job.id for job in node.jobs() if job.modality != "CT"]
        answering = threading.Event()
        pacs.before_each = lambda dataset: answering.wait(120) and None

        reader = Reader(browser, node.url, node.password)
        reader.page.goto(f"{node.url}/reviews/queues/instructive?modality=KUB")
        expect(reader.page.locator("#image .wait")).to_contain_text(
            "Fetching the image from the archive again"
        )
        reader.press("n")
        answering.set()
        assert reader.job() == film and not find_case(node.store, film).reviews

        expect(reader.page.locator("#ct-says")).to_contain_text("3 days apart: the model marked 2 stones.")
        expect(reader.page.locator("#ct g")).to_have_text(["1"])
        reader.page.get_by_role("button", name="2. Right kidney").click()
        expect(reader.page.locator("#ct g")).to_have_text(["2"])
        reader.press("c")
        assert reader.job() is None
        reader.saved()
        assert find_case(node.store, film).review.conclusion == "cannot_tell"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with console(tmp_path_factory.mktemp("node")) as node:
        yield node


def test_clicked_stone_is_outlined_saved_and_shown_again(node, browser):
    phantom = make_phantom()
    job = node.analysed(phantom.dataset()).id  # the scripted model marks nothing on it
    reader, true = Reader(browser, node.url, node.password), phantom.stones[0].mask
    reader.open(f"/jobs/{job}/review")
    reader.click(*(at / size for at, size in zip(true.centre, phantom.pixels.shape, strict=True)))
    reader.press("Enter")
    reader.saved()
    [stone] = find_case(node.store, job).review.missed
    assert 2 * shared_pixels(stone, {0: true}) / (stone[0].area + true.area) > 0.7

    reader.open(f"/jobs/{job}/review")
    expect(reader.page.locator("#image g")).to_have_text(["+1"])
    reader.click(*(at / size for at, size in zip(true.centre, phantom.pixels.shape, strict=True)))
    expect(reader.page.locator("#image g")).to_have_count(0)


def test_image_that_cannot_be_read_says_why_and_takes_no_review(node, browser):
    job = node.analysed(study("negative", StudyDate=f"{date.today():%Y%m%d}")).id
    [file] = case_images(node.store, node.running.config(), job).files
    file.write_bytes(b"no longer DICOM")
    reader = Reader(browser, node.url, node.password)
    reader.page.goto(f"{node.url}/jobs/{job}/review")
    expect(reader.page.locator("#image .wait")).to_contain_text(f"Job {job} cannot be shown.")
    reader.press("n")
    reader.saved()
    assert not find_case(node.store, job).reviews


def test_film_of_a_result_that_kept_no_orientation_is_turned_by_its_anatomy(tmp_path):
    upright = make_phantom().pixels
    file = save(radiograph(np.rot90(upright), PatientOrientation=None), tmp_path / "film.dcm")
    with closing(ViewingProcess()) as viewing:
        shown = viewing.pixels(Source((file,), (), False, None, None, None, None), slice(1))
    assert np.corrcoef(np.frombuffer(shown, "<u2"), upright.ravel())[0, 1] > 0.99


def test_console_imports_no_pixel_library():
    program = "import sys, kubnode.console.server; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"cv2", "onnxruntime", "kubnode.pipeline"} & set(modules.split())


class CrashesItsReader:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGSEGV,)


def test_crash_of_the_viewing_process_costs_one_image(node):
    job = node.analysed(study()).id
    case, images = find_case(node.store, job).case, case_images(node.store, node.running.config(), job)
    with closing(ViewingProcess()) as viewing:
        with pytest.raises(NotShown, match="crashed"):
            viewing.layout(Source(images.files, CrashesItsReader(), False, None, None, None, None))
        source = Source(images.files, (), False, images.pixels_digest, case.orientation, None, None)
        assert viewing.layout(source)["rows"] == case.shape[1]
