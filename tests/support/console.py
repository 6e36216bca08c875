"""A node with its console, and a client that fills in forms as a browser would."""

import html
import itertools
import re
from contextlib import contextmanager
from datetime import date

import httpx2
from pydicom.uid import generate_uid
from pynetdicom.sop_class import Verification

from kubnode.admin.users import restore_admin
from kubnode.console.app import PAGES
from kubnode.console.server import serving
from tests.support.node import Archive, Node, film
from tests.support.programs import wait_until

TOKEN = "a-token-for-the-tests"
ROUTES = [
    (method, re.sub(r"{\w+}", "1", route.path))
    for page in PAGES
    for route in page.router.routes
    for method in route.methods
]
_numbers = itertools.count(1)


def study(script="stone", **attributes):
    """A film taken today, of a patient and a study of its own."""
    number = next(_numbers)
    own = {
        "PatientName": f"Patient^Number{number}",
        "PatientID": f"PID-{number}",
        "AccessionNumber": f"ACC-{number}",
        "StudyDate": f"{date.today():%Y%m%d}",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "SOPInstanceUID": generate_uid(),
    }
    return film(script, **own | attributes)


def echoing_archive(ae_title="PACS"):
    archive = Archive(ae_title)
    archive.entity.add_supported_context(Verification)
    return archive


class Client(httpx2.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, trust_env=False, timeout=120, **options)

    def log_in(self, password, **fields):
        return self.post("/login", data={"password": password, **fields})

    def csrf(self, path="/trial"):
        return re.search(r'name="csrf" value="(\w+)"', self.get(path).text)[1]

    def submit(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf(), **fields}, follow_redirects=True)

    def read(self, path):
        return words_of(self.get(path).raise_for_status())

    def api(self, path, token=TOKEN, **query):
        return self.get(f"/api/v1{path}", params=query, headers={"Authorization": f"Bearer {token}"})


def words_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


class ConsoleNode(Node):
    def analysed(self, dataset, calling_ae=None):
        """Sends it, and returns its job once nothing is left to do for that job."""
        before = len(self.jobs())
        self.send(dataset, calling_ae)
        return self.finished(before + 1)

    def finished(self, number):
        return wait_until(lambda: (job := self.jobs()[number - 1]).settled and job, f"job {number}", 120)


@contextmanager
def console(folder, *roles, **tables):
    """Yields a scripted node, with `url`, `password`, and a `web` client that is logged in."""
    tables["console"] = {"port": 0, "api_token": TOKEN} | tables.get("console", {})
    with ConsoleNode(folder, **tables).scripted(*roles) as node:
        node.password = restore_admin(node.store, "the tests")
        server = serving(node.running.config, node.store, faults=node.running.faults)
        with server as node.url, Client(node.url) as node.web:
            assert node.web.log_in(node.password).status_code == 303
            yield node
