"""A real Orthanc, as the PACS of a test."""

import io
import json
import subprocess
import urllib.request
from pathlib import Path

import pydicom
import pytest

from tests.support.programs import free_port, program, wait_until

PLUGINS = Path("/usr/share/orthanc/plugins")
ROUTE_EVERYTHING = """
function OnStoredInstance(instanceId, tags, metadata)
  SendToModality(instanceId, '%s')
end
"""


class Orthanc:
    """Runs inside a `with` block, and keeps its files in `folder`. Its ports are known before it starts.

    `modalities` is {name: (ae_title, port)} on loopback. `route_to` names the one that is sent every
    instance that Orthanc stores. `plugins` are file names in Orthanc's plugin folder, and `settings`
    go into its configuration as they are.
    """

    ae_title = "PACS"

    def __init__(self, folder, *, modalities=None, route_to=None, plugins=(), settings=None):
        self.folder = Path(folder)
        self.dicom_port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.modalities, self.route_to = dict(modalities or {}), route_to
        self._plugins, self._settings = plugins, settings or {}
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __enter__(self):
        command = [program("Orthanc"), str(self._write_configuration())]
        with (self.folder / "orthanc.log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_until(self._is_up, "Orthanc to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def open(self, path, body=None, method=None, headers=None):
        request = urllib.request.Request(self.url + path, body, headers or {}, method=method)
        return self._http.open(request, timeout=60)

    def request(self, path, body=None, method=None):
        with self.open(path, body, method) as response:
            return response.read()

    def get(self, path):
        return json.loads(self.request(path))

    def post(self, path, **body):
        return json.loads(self.request(path, json.dumps(body).encode()))

    def store(self, dataset):
        file = io.BytesIO()
        dataset.save_as(file, enforce_file_format=True)
        return json.loads(self.request("/instances", file.getvalue()))

    def instances(self):
        """Everything that it holds, as datasets."""
        files = (self.request(f"/instances/{key}/file") for key in self.get("/instances"))
        return [pydicom.dcmread(io.BytesIO(file)) for file in files]

    def wait_for_instances(self, count, timeout=60):
        wait_until(lambda: len(self.get("/instances")) >= count, f"{count} instances in Orthanc", timeout)
        return self.instances()

    def _write_configuration(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in self._plugins:
            if not (PLUGINS / name).exists():
                pytest.skip(f"needs the Orthanc plugin {name}")
        configuration = {
            "DicomAet": self.ae_title,
            "DicomPort": self.dicom_port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "StorageDirectory": str(self.folder / "storage"),
            "IndexDirectory": str(self.folder / "storage"),
            "DicomModalities": {
                name: [ae_title, "127.0.0.1", port] for name, (ae_title, port) in self.modalities.items()
            },
            "Plugins": [str(PLUGINS / name) for name in self._plugins],
        }
        if self.route_to:
            (self.folder / "route.lua").write_text(ROUTE_EVERYTHING % self.route_to)
            configuration["LuaScripts"] = [str(self.folder / "route.lua")]
        path = self.folder / "orthanc.json"
        path.write_text(json.dumps(configuration | self._settings))
        return path

    def _is_up(self):
        assert self._process.poll() is None, (self.folder / "orthanc.log").read_text()
        try:
            return self.get("/system")
        except OSError:
            return None
