"""Peer edits in the console, as they reach the file; and long lists, in pages."""

import html
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from sqlalchemy import insert

from kubnode.admin.audit import trail
from kubnode.config import load_config
from kubnode.queue.leases import DELIVERIES, JOBS
from kubnode.store.tables import deliveries, events
from tests.support.console import console, words_of

PEERS = """
# The main archive.
[peers.pacs]
ae_title = "PACS"  # as its vendor set it
host = "127.0.0.1"
port = 4242
results = ["sr", "sc"]  # it shows no SEG
allow_from = []
"""
FORM = {"ae_title": "PACS", "host": "127.0.0.1", "port": "4242", "allow_from": "[]", "results_to": "."}
FORM |= {"results": ["sc", "sr"]}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with console(tmp_path_factory.mktemp("node"), "console") as node:
        node.settings = node.file.read_text() + PEERS
        yield node


@pytest.fixture
def node(running):
    running.file.chmod(0o600)
    running.file.write_text(running.settings)
    return running


def test_edit_changes_only_what_was_edited(node):
    assert 'name="allow_from" type="text" value="[]"' in node.web.get("/peers/pacs/edit").text
    node.web.submit("/peers/pacs/edit", **FORM | {"port": " 104 "}).raise_for_status()
    assert node.file.read_text() == node.settings.replace("4242", "104")


def test_modality_is_added_with_its_results_going_to_the_pacs(node):
    form = {"ae_title": "CR1", "allow_from": "192.0.2.0/24, 192.0.3.7", "results_to": "pacs", "results": "sc"}
    page = words_of(node.web.submit("/peers/new", name="Room1", **form))
    assert "room1 cannot send to it from another machine" in page
    added = tomllib.loads(node.file.read_text())["peers"]["Room1"]
    assert (added["allow_from"], added["results_to"]) == (["192.0.2.0/24", "192.0.3.7"], ["pacs"])
    for answer in (
        node.web.get("/peers/pacs/remove", follow_redirects=True),
        node.web.submit("/peers/pacs/remove"),
    ):
        assert "change peers.room1.results_to first" in words_of(answer)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"ae_title": ""}, "AE title: give one, or for DICOMweb"),
        ({"ae_title": "RADIOLOGY-ARCHIVE-01"}, 'AE title: "RADIOLOGY-ARCHIVE-01" has 20 characters'),
        ({"port": "dicom"}, "Port: give a number from 1 to 65535."),
        ({"port": ""}, "untick “This peer itself”"),
        ({"host": "pacs:104"}, "or a host name; give it without the port"),
        ({"name": "PACS"}, "already a peer of that name"),
        ({"name": 'x]\n[node]\nhost = "0.0.0.0"'}, "a peer's name takes"),
        ({"tls": "on"}, "under [tls]"),
    ],
)
def test_mistake_is_named_and_keeps_the_form_and_the_file(node, change, error):
    form = FORM | {"name": "other", "ae_title": "OTHER"} | change
    answer = node.web.submit("/peers/new", **form)
    assert answer.status_code == 400 and error in words_of(answer) and "peers." not in words_of(answer)
    assert f'value="{form["ae_title"]}"' in answer.text
    assert node.file.read_text() == node.settings


def test_read_only_file_makes_the_console_read_only(node):
    node.file.chmod(0o400)
    page = node.web.read("/peers")
    assert "Read-only." in page and "C-ECHO" in page
    assert not any(control in page for control in ("Add a peer", "Edit", "Pause", "Remove"))
    changes = ("/peers/new", "/peers/pacs/edit", "/peers/pacs/pause", "/peers/pacs/remove", "/trial/start")
    for path in changes:
        answer = node.web.submit(path, **FORM | {"name": "other", "port": "1", "paused": True})
        assert re.search(r'role="alert">.*is read-only', answer.text), path
    assert node.file.read_text() == node.settings


def test_results_for_a_peer_that_left_the_file_are_shown_and_can_be_cancelled(node):
    with node.store.engine.begin() as connection:
        job = JOBS.add(connection, routes={})
        DELIVERIES.add(connection, job_id=job, peer="old", kind="sc", result_key="k", sop_instance_uid="1.2")
    assert "Peer old is not in the settings, with 1 object waiting." in node.web.read("/")
    assert "cancelled 1 waiting result" in words_of(node.web.submit("/peers/old/remove"))
    assert "not in the settings" not in node.web.read("/peers")


def test_peer_that_has_results_waiting_is_moved_only_on_confirmation_and_keeps_its_port(node):
    with node.store.engine.begin() as connection:
        job = JOBS.add(connection, routes={})
        DELIVERIES.add(connection, job_id=job, peer="pacs", kind="sc", result_key="w", sop_instance_uid="1.3")
    for change, words in [
        ({"ae_title": "OTHER", "port": "104"}, "would receive 1 waiting result"),
        ({"host": "127.0.0.2"}, "Confirm that it is the same system"),
        ({"port": "", "results_to": [], "same_system": "on"}, "Port: it is needed for 1 waiting result"),
    ]:
        answer = node.web.submit("/peers/pacs/edit", **FORM | change)
        assert answer.status_code == 400 and words in words_of(answer)
    assert node.file.read_text() == node.settings
    node.edit("port = 4242", "results_to = []")
    assert "Peer pacs has no port or URL, with 1 object waiting." in node.web.read("/")


def test_form_that_was_left_open_undoes_nothing(node):
    version = re.search(r'name="version" value="(\w+)"', node.web.get("/peers/pacs/edit").text)[1]
    node.web.submit("/peers/pacs/pause", paused=True)
    for _ in range(2):  # a pause is no conflict, and nor is a double click
        node.web.submit("/peers/pacs/edit", **FORM | {"results": "sc", "version": version}).raise_for_status()
    answer = node.web.submit("/peers/pacs/edit", **FORM | {"send": "on", "version": version})
    assert answer.status_code == 409 and "changed after this form was opened" in words_of(answer)
    pacs = load_config(node.file).peers["pacs"]
    assert (pacs.results, pacs.send, pacs.paused) == (("sc",), "all", True)


def test_two_requests_of_a_double_click_act_once_and_say_the_same(node):
    def twice(path, **fields):
        data = {"csrf": node.web.csrf(), **fields}
        with ThreadPoolExecutor(2) as pool:
            answers = list(pool.map(lambda _: node.web.post(path, data=data), range(2)))
        (notice,) = {unquote(each.cookies["kubnode_notice"]) for each in answers}
        return notice

    assert twice("/peers/new", **FORM | {"name": "twin", "ae_title": "TWIN"}).startswith("good:Added twin")
    with node.store.engine.begin() as connection:
        job = JOBS.add(connection, routes={"twin": ["sc"]})
        DELIVERIES.add(connection, job_id=job, peer="twin", kind="sc", result_key="t", sop_instance_uid="1.4")
    assert twice("/peers/twin/remove") == (
        "good:Removed twin, and cancelled 1 waiting result. 1 job still to be analysed will send it nothing."
    )
    assert [entry.action for entry in trail(node.store, peer="twin")] == ["peer added", "peer removed"]


def test_edit_shows_no_secret_and_drops_no_key(node):
    cloud = (
        '[peers.cloud]\nurl = "http://127.0.0.1:1/web"\nca = "ca.pem"\nuser = "kub"\npassword = "hunter2"\n'
    )
    node.file.write_text(node.settings + cloud)
    form = {"url": "http://127.0.0.1:1/web", "user": "kub", "password": "", "results_to": "."}
    form |= {"results": ["sc", "seg", "sr"]}
    pages = [node.web.get("/peers/cloud/edit"), node.web.submit("/peers/cloud/edit", **form | {"send": "on"})]
    assert node.file.read_text() == f'{node.settings}{cloud}send = "positive"\n'
    pages.append(node.web.submit("/peers/cloud/edit", **form | {"password": "hunter3", "url": "nonsense"}))
    assert "URL: this is not a web address" in words_of(pages[-1])
    pages.append(node.web.submit("/peers/cloud/edit", **form | {"url": "http://127.0.0.2:1/web"}))
    assert "URL: the saved login is for another host." in words_of(pages[-1])
    assert not any("hunter" in page.text for page in pages)
    node.web.submit("/peers/cloud/edit", **form | {"user": "", "forget": "password"}).raise_for_status()
    assert "hunter2" not in node.file.read_text() and "ca.pem" in node.file.read_text()


def test_paging_reaches_every_job_once(node):
    with node.store.engine.begin() as connection:
        ids = [JOBS.add(connection, routes={}, peer="paged") for _ in range(101)]
        for job in ids:
            result = {"kind": "sc", "result_key": str(job), "sop_instance_uid": "1.2", "replaced_by": job + 1}
            row = insert(deliveries).values(job_id=job, peer="pacs", state="sent", **result)
            sent = connection.scalar(row.returning(deliveries.c.id))
            connection.execute(insert(events).values(job_id=job, delivery_id=sent, state="sent"))
    for path in ("/jobs?peer=paged", "/replaced"):
        pages = []
        while path:
            page = node.web.get(path).text
            pages.append([int(number) for number in re.findall(r'aria-label="Job (\d+)"', page)])
            older = re.search(r'rel="next" href="(.*?)"', page)
            path = older and html.unescape(older[1])
        assert pages == [ids[:50:-1], ids[50:0:-1], ids[:1]]
