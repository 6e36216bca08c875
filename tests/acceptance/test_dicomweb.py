"""A node with no DIMSE peer, and a real Orthanc that sends and receives by STOW-RS."""

import cv2
import pytest

from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.kub import make_phantom
from tests.acceptance.test_viewer import THUMBNAIL, Viewport, coloured
from tests.support.node import Node
from tests.support.ohif import ohif
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port
from tests.support.web import TOKEN, encoded, multipart, stow


@pytest.fixture
def site(tmp_path):
    port = free_port()
    server = {
        "Url": f"http://127.0.0.1:{port}/dicom-web/",
        "HttpHeaders": {"Authorization": f"Bearer {TOKEN}"},
    }
    settings = {"DicomServerEnabled": False, "DicomWeb": {"Servers": {"kubnode": server}}}
    with Orthanc(tmp_path / "orthanc", plugins=["libOrthancDicomWeb.so"], settings=settings) as orthanc:
        cloud = {"url": f"{orthanc.url}/dicom-web", "sender_token": TOKEN}
        tables = {"node": {"quiet_s": 2}, "console": {"port": 0}, "dicomweb": {"port": port}}
        yield orthanc, Node(tmp_path / "node", **tables, cloud=cloud), port


def test_a_film_and_its_results_travel_by_stow_rs_and_show_in_ohif(site, tmp_path):
    (orthanc, node, _), phantom = site, make_phantom(shape=(1061, 871))
    film = phantom.dataset()
    study = orthanc.store(film)["ParentStudy"]
    with node.process():
        orthanc.post("/dicom-web/servers/kubnode/stow", Resources=[study])
        assert [job.state for job in node.settled(1)] == ["done"]
        orthanc.post("/dicom-web/servers/kubnode/stow", Resources=[study])  # now with the results in it
        assert len(node.settled(2)) == 2  # the film is known again, and the results are dropped
    assert len(orthanc.get("/instances")) == 4
    held = {each.Modality: each for each in orthanc.instances()}
    assert held.keys() == {film.Modality, "OT", "SEG", "SR"} and TOKEN not in node.log()
    drawn = held["OT"].pixel_array
    with ohif(orthanc) as open_study:
        viewport = Viewport(open_study(film.StudyInstanceUID), phantom)
        grey, series = cv2.cvtColor(drawn, cv2.COLOR_RGB2GRAY), f"{THUMBNAIL}:has-text('AI research')"
        shown = viewport.show(series, grey, tmp_path / "sc.png", [coloured(drawn)])
        viewport.page.screenshot(path=tmp_path / "viewer.png")
    assert coloured(shown)[coloured(drawn)].mean() > 0.8


def test_a_ct_study_sent_in_several_requests_is_one_job(site):
    orthanc, node, port = site
    files = [encoded(each) for each in make_ct_phantom(slice_mm=5, pixel_mm=1.6).datasets()]
    with node.process():
        for half in (files[::2], files[1::2]):
            assert stow(port, multipart(*half))[0] == 200
        assert [job.state for job in node.settled(1)] == ["done"]
    assert {"OT", "SR"} <= {each.Modality for each in orthanc.instances()}
