"""Who gets into the console, and how it is reached."""

import json
import socket
import ssl
from contextlib import contextmanager

import httpx2
import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from kubnode.admin.users import first_password, has_admin, restore_admin
from kubnode.cli import app
from kubnode.config import ConfigError, load_config
from kubnode.console.server import self_signed, serving
from kubnode.store.database import open_store
from kubnode.store.tables import sessions
from tests.support.console import ROUTES, Client, console, words_of
from tests.support.jobs import bytes_under
from tests.support.node import Node, peer
from tests.support.programs import free_port


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with console(tmp_path_factory.mktemp("node"), "console", pacs=peer("PACS", free_port())) as node:
        yield node


@contextmanager
def served(folder, pages=True, **settings):
    config = load_config(Node(folder, console=settings).file)
    with open_store(config.node) as store, serving(lambda: config, store, pages=pages) as url:
        yield url, store


def reset_by_command(node):
    return CliRunner().invoke(app, ["console", "reset-password", "--config", str(node.file)])


def test_first_start_shows_a_password_once_and_reset_replaces_it(tmp_path):
    node = Node(tmp_path, node={"log_format": "json"}, console={"port": 0})
    with node.process("console"):
        url = next(event["url"] for event in map(json.loads, node.log().splitlines()) if "url" in event)
        first = (node.folder / "output").read_text().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        with Client(url) as web:
            assert web.log_in(first).status_code == 303
            assert first_password(node.store) is None
            stored = bytes_under(node.data_dir)
            assert not any(secret.encode() in stored for secret in (first, *web.cookies.values()))

            new = reset_by_command(node).stdout
            assert web.get("/").headers["location"] == "/login"
            assert web.log_in(first).status_code == 401
            assert web.log_in(new).status_code == 303
    assert first not in node.log()
    assert node.popen.returncode == 0


def test_service_prints_no_password_and_admits_nobody_until_one_is_made(tmp_path, capfd):
    with served(tmp_path, port=0, print_password=False) as (url, store), Client(url) as web:
        assert not has_admin(store) and "only this once" not in capfd.readouterr().out
        assert web.log_in("").status_code == 401
        assert web.log_in(restore_admin(store, "the tests")).status_code == 303


def test_reset_gives_no_password_that_the_node_would_not_know(tmp_path):
    answer = reset_by_command(Node(tmp_path))
    assert (answer.exit_code, answer.stdout) == (1, "") and "start it first" in answer.stderr


def test_every_page_needs_the_login(node):
    assert len(ROUTES) > 20
    with Client(node.url, cookies=dict.fromkeys(node.web.cookies, "made-up")) as anonymous:
        for method, path in ROUTES:
            answer = anonymous.request(method, path)
            assert (answer.status_code, answer.headers["location"][:6]) == (303, "/login"), path


@pytest.mark.parametrize("csrf", [{}, {"csrf": "wröng"}])
def test_every_change_needs_the_sessions_own_token(node, csrf):
    before = node.file.read_text()
    for path in ["/logout", *(path for method, path in ROUTES if method == "POST")]:
        assert node.web.post(path.replace("peers/1", "peers/pacs"), data=csrf).status_code == 403, path
    assert node.file.read_text() == before


def test_form_from_another_site_is_refused_even_at_the_login(node):
    with Client(node.url, headers={"Sec-Fetch-Site": "cross-site"}) as web:
        assert web.log_in(node.password).status_code == 403


def test_session_is_invalid_after_logout(node):
    with Client(node.url) as web:
        cookie = web.log_in(node.password).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie
        copied = dict(web.cookies)
        assert web.csrf() != node.web.csrf()
        web.submit("/logout")
    with Client(node.url, cookies=copied) as web:
        assert web.get("/").status_code == 303


def test_session_ends_by_itself(tmp_path):
    with served(tmp_path, port=0) as (url, store), Client(url) as web:
        web.log_in(restore_admin(store, "the tests"))
        assert web.get("/jobs").status_code == 200
        with store.engine.begin() as connection:
            connection.execute(update(sessions).values(ends_at=1))
        assert web.get("/jobs").status_code == 303


@pytest.mark.parametrize(
    "then", ["//example.org", "/\\example.org", "https://example.org", "/\t/example.org"]
)
def test_login_leads_to_no_other_site(node, then):
    with Client(node.url) as web:
        assert web.log_in(node.password, then=then).headers["location"] == "/"


def test_login_attempts_are_limited_whatever_address_they_claim(tmp_path):
    with served(tmp_path, port=0) as (url, store), Client(url) as web:
        password = restore_admin(store, "the tests")
        for number in range(5):
            web.headers["X-Forwarded-For"] = f"192.0.2.{number}"
            assert web.log_in("wrong").status_code == 401
        answer = web.log_in(password)
        assert answer.status_code == 429 and 0 < int(answer.headers["Retry-After"]) <= 60
        assert "Too many failed attempts" in words_of(answer)


def test_oversized_form_is_refused(node):
    assert node.web.post("/login", data={"password": "x" * 70_000}).status_code == 413


def test_pages_are_never_cached_or_framed(node):
    for path in ("/jobs", "/login", "/no-such-page"):
        headers = node.web.get(path).headers
        assert headers["Cache-Control"] == "no-store"
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_exposed_console_speaks_only_tls_with_a_certificate_that_lasts(tmp_path):
    port, file = free_port(), tmp_path / "kubnode-data" / "console.pem"
    with served(tmp_path, host="0.0.0.0", port=port) as (url, store):
        assert url.startswith("https://") and file.stat().st_mode & 0o077 == 0
        with Client(f"https://127.0.0.1:{port}", verify=ssl.create_default_context(cafile=file)) as web:
            assert "Secure" in web.log_in(restore_admin(store, "the tests")).headers["set-cookie"]
        with pytest.raises(httpx2.TransportError), Client(f"http://127.0.0.1:{port}") as web:
            web.get("/login")
    made = file.read_text()
    with served(tmp_path, host="0.0.0.0", port=0):
        assert file.read_text() == made


def test_sites_own_certificate_is_used(tmp_path):
    (file := tmp_path / "site.pem").write_text(self_signed("127.0.0.1"))
    server = served(tmp_path, port=0, certificate="site.pem", key="site.pem")
    with server as (url, _), Client(url, verify=ssl.create_default_context(cafile=file)) as web:
        assert url.startswith("https://") and web.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("key", "error"),
    [("none.pem", "console.key: .*No such file"), ("kubnode.toml", "are not a PEM certificate")],
)
def test_unusable_key_is_named(tmp_path, key, error):
    (tmp_path / "site.pem").write_text(self_signed("127.0.0.1"))
    with pytest.raises(ConfigError, match=error), served(tmp_path, port=0, certificate="site.pem", key=key):
        pass


def test_port_in_use_is_named_and_uses_up_no_password(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"console.port: .* using {port}"), served(tmp_path, port=port):
            pass
    with open_store(load_config(tmp_path / "kubnode.toml").node) as store:
        assert first_password(store)


def test_two_nodes_that_set_no_port_both_start(tmp_path):
    with served(tmp_path / "one") as (one, _), served(tmp_path / "other") as (other, _):
        assert one != other


def test_other_roles_serve_only_health_and_metrics(tmp_path):
    with served(tmp_path, pages=False, port=0) as (url, store), Client(url) as web:
        paths = ("/healthz", "/readyz", "/metrics", "/", "/login", "/api/v1/jobs/1")
        assert [web.get(path).status_code for path in paths] == [200, 200, 200, 404, 404, 404]
        assert first_password(store)
