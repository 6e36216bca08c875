"""An admin's first day, by the commands of the README and the Orthanc example of docs/connecting.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

from kubnode.phantom.kub import make_phantom
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "connecting.md").read_text()
KUBNODE = [sys.executable, "-m", "kubnode"]


def block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def orthanc_as_in_the_manual(folder, port):
    settings = json.loads(block("json").replace("11112", str(port)).replace("/etc/orthanc", str(folder)))
    Path(settings["LuaScripts"][0]).write_text(block("lua"))
    return Orthanc(folder / "orthanc", settings=settings)


def test_a_film_routed_by_orthanc_gets_its_results_there(tmp_path, monkeypatch):
    def kubnode(command):
        done = subprocess.run([*KUBNODE, *command.split()], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    monkeypatch.chdir(tmp_path)
    port, log = free_port(), tmp_path / "log"
    film = make_phantom(spacing_mm=0.4).dataset()
    with orthanc_as_in_the_manual(tmp_path, port) as orthanc, log.open("w") as output:
        kubnode(f"init --port {port}")
        node = subprocess.Popen([*KUBNODE, "serve"], stderr=output)
        try:
            wait_until(lambda: "url" in log.read_text() or node.poll() is not None, "the node", 120)
            kubnode(f"peers add orthanc --ae-title PACS --host 127.0.0.1 --port {orthanc.dicom_port}")
            checked = kubnode("check")
            assert "answers, and accepts sc, seg, sr, gsps" in checked
            assert f"The node is listening on 127.0.0.1:{port}" in checked

            orthanc.store(film)
            held = orthanc.wait_for_instances(4, timeout=120)
        finally:
            node.terminate()
            node.wait(60)

    assert {each.StudyInstanceUID for each in held} == {film.StudyInstanceUID}
    [job] = json.loads(kubnode(f"jobs list {film.PatientID} --json"))
    assert (job["state"], job["peer"], job["outcome"]) == ("done", "orthanc", "stones")
    results = {each.SOPInstanceUID for each in held} - {film.SOPInstanceUID}
    assert {each["sop_instance_uid"] for each in job["deliveries"] if each["state"] == "sent"} == results
    assert "our own result" not in log.read_text()
