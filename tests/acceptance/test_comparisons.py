"""A follow-up with a real Orthanc and the shipped model: in the archive, in OHIF and in the console."""

from functools import partial
from types import SimpleNamespace

import cv2
import pytest
from playwright.sync_api import expect

from kubnode.admin.audit import trail
from kubnode.config import ModelSettings
from kubnode.phantom.kub import THREE_STONES, make_phantom
from kubnode.service.inference_process import load_configured
from tests.acceptance.test_viewer import THUMBNAIL, Viewport, coloured
from tests.support import node as nodes
from tests.support.console import console
from tests.support.films import changed
from tests.support.ohif import ohif
from tests.support.orthanc import Orthanc
from tests.support.priors import comparisons, searches_end
from tests.support.programs import free_port
from tests.support.results import assert_valid

JANE = {"PatientID": "F-1", "PatientName": "Follow^Jane", "PatientBirthDate": "19700131"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Orthanc routes all that it stores. Jane's first film came before the node, and Joan shares her ID."""
    port, later = free_port(), make_phantom()
    earlier = changed(make_phantom(stones=THREE_STONES[:2]).dataset(), StudyDate="20250102", **JANE)
    new = changed(later.dataset(), **JANE)
    joan = changed(make_phantom(seed=1).dataset(), **JANE | {"PatientName": "Other^Joan"})
    options = {"modalities": {"node": ("KUBNODE", port)}, "plugins": ["libOrthancDicomWeb.so"]}
    pacs = Orthanc(tmp_path_factory.mktemp("orthanc"), **options)
    with pacs:
        pacs.store(earlier)
    pacs.route_to = "node"
    peer = nodes.peer(pacs.ae_title, pacs.dicom_port, priors=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nodes, "scripted_models", partial(load_configured, ModelSettings()))
        with pacs, console(tmp_path_factory.mktemp("node"), port=port, pacs=peer) as node:
            for count, dataset in enumerate([new, joan], 1):
                pacs.store(dataset)
                searches_end(node, count)
            yield SimpleNamespace(pacs=pacs, node=node, later=later, earlier=earlier, new=new)


def objects_of(site):
    (job,) = comparisons(site.node)
    held = {each.SOPInstanceUID: each for each in site.pacs.instances()}
    return {kind: held[uid] for kind, uid in job.objects.items()}


def test_the_comparison_is_in_the_new_study_alone(site, tmp_path):
    for dataset in objects_of(site).values():
        assert dataset.StudyInstanceUID == site.new.StudyInstanceUID
    assert_valid(objects_of(site), tmp_path)
    assert sum(each.StudyInstanceUID == site.earlier.StudyInstanceUID for each in site.pacs.instances()) == 1


def test_a_patient_who_shares_the_id_gets_none_and_has_a_page_of_her_own(site):
    web = site.node.web
    assert "No comparison. An earlier study may be another patient's." in web.read("/jobs/3")
    assert "Compared with the KUB of 2025-01-02" in web.read("/jobs/1")
    assert "Compared with the KUB of 2025-01-02" in web.read("/jobs/2")
    assert "Follow" not in web.read("/jobs/3/patient")
    assert "Not shown: 2 other jobs" in web.read("/jobs/3/patient")
    page = web.read("/jobs/1/patient")
    assert "Born 1970-01-31" in page
    assert "Joan" not in page
    assert any("console" in entry.party for entry in trail(site.node.store, job_id=2))


def test_the_comparison_shows_in_ohif_and_on_the_patients_page(site, tmp_path):
    drawn = objects_of(site)["sc"].pixel_array
    with ohif(site.pacs) as open_study:
        page = open_study(site.new.StudyInstanceUID)
        series, grey = f"{THUMBNAIL}:has-text('compared with')", cv2.cvtColor(drawn, cv2.COLOR_RGB2GRAY)
        shown = Viewport(page, site.later).show(series, grey, tmp_path / "pane.png", [coloured(drawn)])
        page.screenshot(path=tmp_path / "ohif.png")
        assert coloured(shown)[coloured(drawn)].mean() > 0.5
        url, cookies = site.node.url, site.node.web.cookies.items()
        page.context.add_cookies([{"name": name, "value": value, "url": url} for name, value in cookies])
        page.goto(f"{url}/jobs/2")
        page.screenshot(path=tmp_path / "job.png", full_page=True)
        page.get_by_role("link", name="This patient's studies").click()
        picture = page.get_by_alt_text("The comparison of job 2")
        expect(picture).to_have_js_property("naturalWidth", drawn.shape[1], timeout=120_000)
        page.screenshot(path=tmp_path / "patient.png", full_page=True)
