"""What each role may reach in the console, and single sign-on."""

import json
import re
from contextlib import contextmanager

import httpx2
import pytest
from fastapi import APIRouter
from typer.testing import CliRunner

from kubnode.admin.audit import record_opened, trail
from kubnode.cli import app
from kubnode.console import app as console_app
from tests.support.console import ROUTES, Client, console, echoing_archive, study, words_of

FOR_READERS = {
    ("GET", "/jobs"),
    ("GET", "/jobs/1"),
    ("GET", "/jobs/1/1.png"),
    ("GET", "/jobs/1/patient"),
    ("GET", "/figures"),
    ("GET", "/trial"),
    *(("GET", f"/jobs/1/review{part}") for part in ("", "/case", "/pixels")),
    *(("POST", f"/jobs/1/review{part}") for part in ("", "/image", "/outline")),
    *(("GET", f"/reviews{part}") for part in ("", "/disagreements", "/queues/1")),
    *(("POST", f"/reviews{part}") for part in ("/release", "/queues/1")),
}
PROXY = "127.0.0.2"
HEADER = "X-Forwarded-User"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    settings = {"proxy": [PROXY], "proxy_user_header": HEADER}
    folder = tmp_path_factory.mktemp("node")
    with echoing_archive() as pacs, console(folder, console=settings, pacs=pacs.peer) as node:
        node.analysed(study())
        yield node


def users(node, *words):
    return CliRunner().invoke(app, ["users", *words, "--config", str(node.file)])


@contextmanager
def new_user(node, name, *options):
    password = users(node, "add", name, *options).stdout
    with Client(node.url) as web:
        assert web.log_in(password, name=name).status_code == 303
        yield web


def through_proxy(node, name):
    headers = {HEADER: name, "X-Forwarded-For": "198.51.100.1, 192.0.2.7"}
    return Client(node.url, transport=httpx2.HTTPTransport(local_address=PROXY), headers=headers)


def test_reader_reaches_no_admin_page_or_action(node):
    before = node.file.read_text()
    with new_user(node, "rita") as web:
        form = {"csrf": web.csrf()}
        answers = {route: web.request(*route, data=form) for route in ROUTES}
    assert answers.pop(("GET", "/")).headers["location"] == "/jobs"
    assert {route for route, answer in answers.items() if "Only an admin" not in answer.text} == FOR_READERS
    assert node.file.read_text() == before


def test_readers_pages_lead_to_nothing_that_is_for_admins(node):
    with new_user(node, "ravi") as web:
        pages = "".join(
            web.get(path).raise_for_status().text for path in ("/jobs", "/jobs/1", "/trial", "/reviews")
        )
        for path in set(re.findall(r'(?:href|src)="(/[^"]*)"', pages)):
            assert web.get(path, follow_redirects=True).status_code == 200, path
    assert set(re.findall(r'method="post" action="([^"]*)"', pages)) == {"/logout"}


def test_route_that_forgets_to_ask_for_the_user_is_for_admins(tmp_path, monkeypatch):
    class Page:
        router = APIRouter()
        router.get("/new")(lambda: "a secret")

    monkeypatch.setattr(console_app, "PAGES", (*console_app.PAGES, Page))
    with (
        console(tmp_path, "console") as node,
        new_user(node, "rita") as reader,
        Client(node.url) as anonymous,
    ):
        assert [web.get("/new").status_code for web in (node.web, reader, anonymous)] == [200, 403, 303]


def test_open_session_follows_the_role_and_ends_with_the_user(node):
    with new_user(node, "Adam", "--role", "admin") as web:
        as_admin = web.get("/session").text
        assert web.get("/peers").status_code == 200
        users(node, "set-role", "adam", "reader")
        assert web.get("/peers").status_code == 403 and web.get("/session").text != as_admin
        node.web.submit("/users/adam/remove")
        users(node, "add", "adam")
        assert web.get("/jobs").status_code == 303


def test_commands_list_users_and_name_what_is_wrong(node):
    users(node, "add", "sam", "--no-password")
    listed = json.loads(users(node, "list", "--json").stdout)
    assert {"name": "sam", "role": "reader", "has_password": False} in listed
    with Client(node.url) as web:
        assert web.log_in(users(node, "reset-password", "sam").stdout, name="SAM").status_code == 303
    for words, error in (("remove admin", "last admin"), ("add sam", "already"), ("remove x", "no user x")):
        answer = users(node, *words.split())
        assert answer.exit_code == 1 and error in answer.stderr


def test_audit_trail_names_who_opened_a_patients_page_once_for_each_look(node):
    with new_user(node, "olga") as web:
        for _ in range(3):
            web.read("/jobs/1")
    entries = [(each.action, each.job_id) for each in trail(node.store) if each.party.startswith("olga ")]
    assert entries == [("logged in", None), ("opened", 1)]


def test_a_page_of_several_jobs_records_those_that_are_newly_opened(node):
    record_opened(node.store, [2], "ines")
    record_opened(node.store, [3, 2, 1, 3], "ines")
    assert [each.job_id for each in trail(node.store) if each.party == "ines"] == [2, 1, 3]


def test_proxy_names_the_user_and_nobody_else_can(node):
    users(node, "add", "priya@example.org", "--no-password")
    with through_proxy(node, "Priya@example.org") as web:
        assert "Log out" not in web.read("/jobs/1") and web.get("/peers").status_code == 403
        assert list(trail(node.store))[-1].party == "priya@example.org at the console from 192.0.2.7"
    with Client(node.url, headers={HEADER: "admin", "X-Forwarded-For": PROXY}) as web:
        assert web.get("/jobs").status_code == 303
        assert web.log_in("", name="priya@example.org").status_code == 401


def test_proxy_admits_no_unknown_or_doubtful_name(node):
    with through_proxy(node, "stranger") as web:
        assert "stranger is not a user of this node" in words_of(web.get("/jobs"))
        assert web.get("/jobs", headers=[(HEADER, "admin"), (HEADER, "stranger")]).status_code == 403
        assert web.get("/jobs", headers={HEADER: ""}).status_code == 303


def test_form_through_the_proxy_needs_that_users_token(node):
    users(node, "add", "pia", "--role=admin", "--no-password")
    with through_proxy(node, "admin") as web, through_proxy(node, "pia") as other:
        for token in ("", other.csrf("/users"), node.web.csrf()):
            assert web.post("/callers/clear", data={"csrf": token}).status_code == 403
        assert web.post("/callers/clear", data={"csrf": web.csrf("/users")}).status_code == 303
