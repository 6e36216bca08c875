"""Users, logging out and double-clicks in Chromium, on a laptop's screen and a phone's."""

import pytest
from playwright.sync_api import expect, sync_playwright

from kubnode.admin.replaced import count_replaced
from kubnode.console.pages import replaced
from tests.support.console import console, echoing_archive, study
from tests.support.programs import program

TIMEOUT_MS = 60_000
SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 844}}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Three jobs' results have been replaced."""
    with echoing_archive() as pacs, console(tmp_path_factory.mktemp("node"), pacs=pacs.peer) as node:
        for shift in (2, 4, 6):
            film = study()
            film.PixelData = film.PixelData[shift:] + film.PixelData[:shift]
            node.analysed(film)
            film.PatientID += "-RIGHT"
            node.analysed(film)
        yield node


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program("chromium")) as browser:
        yield browser


@pytest.fixture(params=SCREENS)
def log_in(request, browser, node):
    """Opens a page in a browser profile of its own. A script's error fails the test."""
    errors = []

    def log_in(path, name="admin", password=node.password):
        page = browser.new_context(viewport=SCREENS[request.param], base_url=node.url).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path)
        page.get_by_label("User name").fill(name)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("button", name="Log out")).to_be_visible()
        return page

    yield log_in
    for context in browser.contexts:
        context.close()
    assert errors == []


def fits_the_screen(page):
    parts = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    return page.evaluate(f"{parts}.every(part => part.scrollWidth <= part.clientWidth)")


def listed(node):
    with node.store.reading() as connection:
        return count_replaced(connection)


def test_added_reader_sees_only_results_until_removed(log_in):
    admin = log_in("/users")
    admin.get_by_label("User name").fill("J.Smith@example.org")
    admin.get_by_role("button", name="Add user").dblclick()
    password = admin.locator("code.password").inner_text()
    admin.get_by_role("link", name="Done").click()
    expect(admin.get_by_role("link", name="Remove admin")).to_have_count(0)

    reader = log_in("/", "j.smith@example.org", password)
    expect(reader.get_by_role("navigation", name="Pages").get_by_role("link")).to_have_text(
        ["Jobs", "Reviews", "Silent trial"]
    )
    reader.goto("/jobs/2")
    assert fits_the_screen(admin)

    admin.get_by_role("link", name="Remove j.smith@example.org").click()
    admin.get_by_role("button", name="Remove the user").dblclick()
    expect(admin.get_by_role("status")).to_contain_text("is removed")
    reader.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(reader.get_by_label("Password")).to_be_visible()


def test_logout_in_one_tab_returns_the_others_to_the_login(log_in):
    one = log_in("/jobs")
    other = one.context.new_page()
    other.add_init_script("setInterval = () => {}")  # so that only the other tab can tell it
    other.goto("/jobs/2#main")
    one.get_by_role("button", name="Log out").click()
    expect(other.get_by_label("Password")).to_be_visible()


@pytest.mark.parametrize("guard", ["script", "server"])
def test_double_click_marks_one_row_and_the_mark_can_be_undone(log_in, node, guard, monkeypatch):
    """The second click comes after the next page has loaded, on the next row's button."""
    monkeypatch.setattr(replaced, "DOUBLE_CLICK_S", 3600 if guard == "server" else 0)
    page = log_in("/replaced")
    assert fits_the_screen(page)
    page.get_by_role("button", name="Mark as removed job 5").click()
    expect(page.get_by_role("status")).to_contain_text("job 5 are marked as removed")
    page.get_by_role("button", name="Mark as removed job 3").hover()
    for press in (page.mouse.down, page.mouse.up):
        press(click_count=2 if guard == "script" else 1)
    expect(page.get_by_role("status")).to_contain_text("job 5" if guard == "script" else "double-click")

    page.get_by_role("link", name="Show marked results").click()
    expect(page.get_by_role("button", name="Unmark")).to_have_count(1)
    assert listed(node) == 2
    page.get_by_role("button", name="Unmark job 5").click()
    expect(page.get_by_role("status")).to_contain_text("listed again")
    assert listed(node) == 3
