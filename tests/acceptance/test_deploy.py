"""The files in deploy/, checked by what runs without a container engine, systemd as PID 1, or a cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from sqlalchemy import text

from kubnode.config import load_config
from kubnode.service.roles import Role
from tests.support.node import Node, film, peer
from tests.support.orthanc import Orthanc
from tests.support.programs import free_port, program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def instructions(name):
    lines = (DEPLOY / name).read_text().replace("\\\n", " ").splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]


@pytest.fixture
def in_the_image(monkeypatch):
    for name, *words in instructions("Dockerfile"):
        for setting in words if name == "ENV" else ():
            if setting.startswith("KUBNODE_"):
                monkeypatch.setenv(*setting.split("="))


@pytest.fixture(scope="module")
def manifests():
    files = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    return [item for document in documents for item in document.get("items", [document])]


def of_kind(manifests, kind):
    return {each["metadata"]["name"]: each for each in manifests if each["kind"] == kind}


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.gpu"])
def test_an_image_copies_what_exists_and_does_not_run_as_root(name):
    steps = instructions(name)
    sources = [word for step in steps if step[0] == "COPY" and "--from" not in step[1] for word in step[1:-1]]
    assert [source for source in sources if not (ROOT / source).exists()] == []
    assert [step[1] for step in steps if step[0] == "USER"][-1] == "10001:10001"


def test_the_compose_file_runs_each_role_on_settings_that_load(in_the_image):
    has_plugin = shutil.which("docker") and not subprocess.run(["docker", "compose", "version"]).returncode
    command = ["docker", "compose"] if has_plugin else [program("docker-compose")]
    command += ["--file", DEPLOY / "compose/compose.yaml", "config"]
    passwords = {"POSTGRES_PASSWORD": "one", "ORTHANC_PASSWORD": "two"}
    services = yaml.safe_load(subprocess.check_output(command, env=os.environ | passwords))["services"]
    assert services.keys() == {*Role, "postgres", "orthanc"}
    assert all(services[role]["command"] == ["serve", "--role", role] for role in Role)
    assert subprocess.run(command, env=os.environ | dict.fromkeys(passwords, "")).returncode
    config = load_config(DEPLOY / "compose/kubnode/kubnode.toml")
    assert config.peers["orthanc"].host in services and not config.node.loopback_only


def test_the_compose_files_orthanc_routes_a_film_and_keeps_its_results(tmp_path):
    settings = json.loads((DEPLOY / "compose/orthanc/orthanc.json").read_text())
    ((name, (title, _, _)),) = settings["DicomModalities"].items()
    ours = load_config(DEPLOY / "compose/kubnode/kubnode.toml").peers["orthanc"].ae_title
    own = {"DicomAet": settings["DicomAet"], "LuaScripts": [str(DEPLOY / "compose/orthanc/route.lua")]}
    port = free_port()
    with (
        Orthanc(tmp_path / "orthanc", modalities={name: (title, port)}, settings=own) as orthanc,
        Node(tmp_path, port=port, orthanc=peer(ours, orthanc.dicom_port)).scripted(),
    ):
        orthanc.store(film())
        assert len({each.StudyInstanceUID for each in orthanc.wait_for_instances(4)}) == 1


@pytest.mark.parametrize("drop_ins", [[], ["gpu.conf"]])
def test_the_systemd_unit_verifies_and_is_hardened(tmp_path, drop_ins):
    unit = tmp_path / "kubnode.service"
    content = "".join((DEPLOY / "systemd" / name).read_text() for name in (unit.name, *drop_ins))
    content = content.replace("/opt/kubnode/bin", str(Path(sys.executable).parent))
    unit.write_text(content)
    analyze = program("systemd-analyze")
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    subprocess.run([analyze, "security", "--offline=true", "--threshold=20", unit], check=True)


def test_the_gpu_driver_is_loaded_by_a_unit_of_its_own_before_the_node(tmp_path):
    drop_in = (DEPLOY / "systemd/gpu.conf").read_text().splitlines()
    assert {"Wants=kubnode-gpu.service", "After=kubnode-gpu.service"} <= set(drop_in)
    assert not [line for line in drop_in if line.startswith("Exec")]
    content = (DEPLOY / "systemd/kubnode-gpu.service").read_text()
    assert "Type=oneshot" in content and "--unified-memory" in content and "DevicePolicy" not in content
    unit = tmp_path / "kubnode-gpu.service"
    unit.write_text(content.replace("/usr/bin/nvidia-modprobe", program("true")))
    verified = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr


def test_the_kubernetes_manifests_fit_their_schemas(manifests):
    for manifest in manifests:
        if manifest["kind"] != "ScaledObject":  # KEDA's schema comes only with KEDA
            kubernetes_validate.validate(manifest, "1.32", strict=True)


def test_the_manifests_run_each_role_with_probes_on_settings_that_load(manifests, in_the_image, tmp_path):
    (tmp_path / "kubnode.toml").write_text(of_kind(manifests, "ConfigMap")["kubnode"]["data"]["kubnode.toml"])
    config = load_config(tmp_path / "kubnode.toml")
    pods = [each["spec"]["template"] for each in of_kind(manifests, "Deployment").values()]
    containers = [pod["spec"]["containers"][0] for pod in pods]
    assert {container["args"][-1] for container in containers} == set(Role)
    assert sum("nvidia.com/gpu" in container["resources"]["limits"] for container in containers) == 1
    for container in containers:
        probes = [container[f"{name}Probe"]["httpGet"] for name in ("startup", "liveness", "readiness")]
        scheme = "HTTPS" if Role.CONSOLE in container["args"] else None
        assert {(probe["port"], probe.get("scheme")) for probe in probes} == {(config.console.port, scheme)}
    for service in of_kind(manifests, "Service").values():
        assert service["spec"]["selector"] in [pod["metadata"]["labels"] for pod in pods]


def test_kedas_query_gives_the_depth_of_the_queue(manifests, tmp_path):
    scalers = [each["spec"] for each in of_kind(manifests, "ScaledObject").values()]
    assert {each["scaleTargetRef"]["name"] for each in scalers} < of_kind(manifests, "Deployment").keys()
    queries = [each["triggers"][0]["metadata"]["query"] for each in scalers]
    with Node(tmp_path).scripted(Role.RECEIVER) as node:
        for _ in range(3):
            node.send(film())
        with node.store.reading() as connection:
            assert [connection.scalar(text(query)) for query in queries] == [3, 3]
