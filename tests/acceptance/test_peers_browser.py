"""Peers and rejected callers in Chromium, on a laptop's screen and a phone's, with real sockets."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from pynetdicom import evt

from kubnode.admin.status import DAY_S
from kubnode.config import load_config
from kubnode.queue.leases import JOBS
from kubnode.store.tables import jobs
from tests.support.console import console, echoing_archive, study
from tests.support.node import peer
from tests.support.programs import free_port, program, wait_until

TIMEOUT_MS = 120_000
SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 844}}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module", params=SCREENS)
def screen(request):
    return SCREENS[request.param]


@pytest.fixture(scope="module")
def node(tmp_path_factory, screen):
    """Nothing listens at its PACS's address."""
    with console(tmp_path_factory.mktemp("node"), pacs=peer("PACS", free_port())) as node:
        node.settings = node.file.read_text()
        yield node


@pytest.fixture
def page(browser, screen, node):
    node.file.write_text(node.settings)
    with browser.new_context(viewport=screen, base_url=node.url) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_cookies(
            [{"name": name, "value": value, "url": node.url} for name, value in node.web.cookies.items()]
        )
        yield context.new_page()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@contextmanager
def archive_at(host, port):
    archive = echoing_archive()
    handlers = [(evt.EVT_C_STORE, archive._store)]
    archive.entity.start_server((host, port), block=False, evt_handlers=handlers)
    try:
        yield archive
    finally:
        archive.entity.shutdown()


def test_a_dead_pacs_is_reported_at_start_and_in_a_trial_and_a_hand_edit_is_tested_at_once(page, node):
    page.goto("/")
    expect(page.get_by_label("Needs attention")).to_contain_text("The last call to peer pacs failed.")
    port = load_config(node.file).peers["pacs"].port
    with echoing_archive() as pacs:
        node.edit("[node]", "[node]\nsilent = true")
        node.edit(f"port = {port}", f"port = {pacs.port}")
        expect(page.get_by_text("All is well.")).to_be_visible()
        node.edit(f"port = {pacs.port}", f"port = {free_port()}")
        page.goto("/peers")
        assert page.locator("tbody .badge").inner_text() in ("not called yet", "last call failed")
    assert fits(page) and not pacs.stored


def test_host_and_port_move_in_one_save_and_the_half_changed_address_gets_nothing(page, node):
    node.send(film := study())
    wait_until(lambda: any(each.reason for each in node.jobs()[-1].deliveries), "a failed call")
    old_port, new_port = load_config(node.file).peers["pacs"].port, free_port()
    with archive_at("127.0.0.2", old_port) as stranger, archive_at("127.0.0.2", new_port) as moved:
        page.goto("/peers/pacs/edit")
        page.get_by_label("Host", exact=True).fill("127.0.0.2")
        page.get_by_label("Port", exact=True).fill(str(new_port))
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert").first).to_contain_text("would receive 3 waiting results")
        assert fits(page) and node.file.read_text() == node.settings
        page.get_by_label("The new address is the same system").check()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text("Saved pacs.")
        node.settled(1)
    assert moved.modalities(film) == ["SC", "SEG", "SR"] and not stranger.stored


def test_a_rejected_caller_is_added_as_prefilled_and_given_rules(page, node):
    assert not node.sender("pacs").echo()
    wait_until(lambda: "Add as a peer" in node.web.read("/callers"), "the rejected caller")
    page.goto("/callers")
    page.get_by_role("link", name="Add as a peer").click()
    page.get_by_text("Rules for the images that it sends").click()
    page.get_by_label("Skip description").fill("*left hip*, *knee*")
    page.get_by_role("button", name="Add the peer").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Added pacs-2")
    expect(page.get_by_role("main")).to_contain_text("Skip description *left hip*, *knee*")
    for control in (page.locator("tbody .badge").first, page.get_by_role("link", name="Remove pacs-2")):
        box = control.bounding_box()
        assert box["x"] + box["width"] <= page.viewport_size["width"]
    assert node.sender("pacs").echo()
    assert list(load_config(node.file).routes("pacs-2")) == ["pacs"]
    page.goto("/callers")
    expect(page.get_by_role("main")).to_contain_text("The settings now admit")


def test_a_link_from_the_last_24_hours_opens_only_those_jobs(page, node):
    with node.store.engine.begin() as connection:
        JOBS.add(connection, routes={}, state="skipped")
        connection.execute(jobs.update().values(created_at=jobs.c.created_at - 2 * DAY_S))
        JOBS.add(connection, routes={}, state="skipped")
    page.goto("/")
    page.get_by_role("link", name="1 skipped").click()
    expect(page.get_by_role("link", name=re.compile(r"^Job \d+"))).to_have_count(1)
