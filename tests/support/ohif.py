"""The OHIF viewer in headless Chromium, over an Orthanc. The browser can reach loopback alone."""

import json
import shutil
import threading
import urllib.error
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import program

DIST = Path(__file__).parents[2] / ".cache" / "ohif"
CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
CONFIGURATION = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "name": "orthanc",
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
                "bulkDataURI": {"enabled": True},
            },
        }
    ],
}
# As shipped, both name outside hosts.
REPLACED = {"/app-config.js": f"window.config = {json.dumps(CONFIGURATION)};", "/init-service-worker.js": ""}


class Site(SimpleHTTPRequestHandler):
    def __init__(self, orthanc, *arguments):
        self.orthanc = orthanc
        super().__init__(*arguments, directory=DIST)

    def do_GET(self):
        with suppress(ConnectionError):
            if self.path.startswith("/dicom-web/"):
                return self._relay()
            if self.path in REPLACED:
                self.send_response(200)
                self.send_header("Content-Type", "text/javascript")
                self.end_headers()
                return self.wfile.write(REPLACED[self.path].encode())
            if self.path.startswith("/viewer"):
                self.path = "/index.html"
            return super().do_GET()

    def _relay(self):
        # With our Host, the addresses in Orthanc's answers lead back here.
        headers = {name: self.headers[name] for name in ("Accept", "Host")}
        try:
            response = self.orthanc.open(self.path, headers=headers)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self.send_response(response.status)
            self.send_header("Content-Type", response.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            shutil.copyfileobj(response, self.wfile)

    def log_message(self, *arguments):
        pass


@contextmanager
def ohif(orthanc):
    """Yields a function that opens a study and returns its Playwright page."""
    if not (DIST / "index.html").exists():
        pytest.skip("needs the OHIF viewer: run `make ohif`")
    chromium = program("chromium")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, orthanc)) as site, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        threading.Thread(target=site.serve_forever).start()

        def open_study(study_uid):
            page = browser.new_page(viewport={"width": 1700, "height": 1000})
            page.set_default_timeout(120_000)
            page.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
            page.goto(f"http://127.0.0.1:{site.server_port}/viewer?StudyInstanceUIDs={study_uid}")
            return page

        try:
            yield open_study
        finally:
            site.shutdown()
            browser.close()
