"""The console in Chromium, against a node that receives and sends over real sockets."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import console, echoing_archive, study
from tests.support.node import peer
from tests.support.programs import free_port, program, wait_until

TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def pacs():
    with echoing_archive() as archive:
        yield archive


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with console(tmp_path_factory.mktemp("node"), node={"max_study_age_days": 30}, pacs=pacs.peer) as node:
        node.edit("[peers.pacs]", "# Ask the help desk before you change this.\n[peers.pacs]")
        yield node


@pytest.fixture(scope="module")
def tab():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page()
        browser.close()


@pytest.fixture
def page(tab, node):
    """Logged in. A script's error, a broken policy or a dialog fails the test."""
    errors = []

    def on_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    listeners = {"pageerror": lambda error: errors.append(error), "console": on_message}
    listeners["dialog"] = lambda dialog: (errors.append(dialog.message), dialog.dismiss())
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_default_timeout(TIMEOUT_MS)
    cookies = [{"name": name, "value": value, "url": node.url} for name, value in node.web.cookies.items()]
    tab.context.add_cookies(cookies)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []


def press(page, label):
    page.get_by_role("button", name=label, exact=True).or_(
        page.get_by_role("link", name=label, exact=True)
    ).press("Enter")


def tab_to(page, label):
    """Reach a control with the Tab key alone."""
    name = "() => (e => e.ariaLabel ?? e.labels?.[0]?.innerText ?? e.innerText)(document.activeElement)"
    for _ in range(80):
        if page.evaluate(name) == label:
            return
        page.keyboard.press("Tab")
    pytest.fail(f"The Tab key never reaches {label}")


def test_login_leads_to_the_page_that_was_asked_for_and_logout_ends_it(page, node):
    page.context.clear_cookies()
    page.goto(f"{node.url}/peers")
    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.type("a wrong password\n")
    expect(page.get_by_role("alert")).to_have_text("The user name or password is wrong.")

    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.type(f"{node.password}\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Peers")
    assert page.evaluate("document.cookie") == ""

    press(page, "Log out")
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(f"{node.url}/jobs")
    expect(page.get_by_label("Password")).to_be_visible()


def test_rejected_caller_is_added_by_keyboard_and_can_then_send_with_no_restart(page, node):
    with echoing_archive("NEW_PACS") as archive:
        assert not node.sender("NEW_PACS").echo()
        wait_until(lambda: "NEW_PACS" in node.web.read("/callers"), "the rejection")
        page.goto(f"{node.url}/callers")
        expect(page.get_by_role("row", name="NEW_PACS")).to_contain_text(
            re.compile(r"KUBNODE\s+127\.0\.0\.1")
        )
        tab_to(page, "Add as a peer: NEW_PACS")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Name", exact=True)).to_be_focused()
        tab_to(page, "Port")
        page.keyboard.type("99999\n")
        expect(page.get_by_role("alert")).to_contain_text("Port: give a number from 1 to 65535.")
        expect(page.get_by_label("Port", exact=True)).to_be_focused()
        page.keyboard.press("Control+A")
        page.keyboard.type(f"{archive.port}\n")
        expect(page.get_by_role("status")).to_contain_text("Added new_pacs to")
        assert "now admit these titles and this address, as peer new_pacs" in node.web.read("/callers")

        node.analysed(study(), "NEW_PACS")
        assert archive.modalities() == ["SC", "SEG", "SR"]
        assert "# Ask the help desk before you change this." in node.file.read_text()

        press(page, "C-ECHO new_pacs")
        expect(page.get_by_role("status")).to_contain_text("answers, and accepts sc, seg, sr")
    press(page, "C-ECHO new_pacs")
    expect(page.get_by_role("alert")).to_contain_text(f"127.0.0.1:{archive.port}")
    expect(page.get_by_role("row", name="new_pacs")).to_contain_text("last call failed")


def test_search_finds_a_job_whose_page_shows_overlay_findings_deliveries_and_timeline(page, node, pacs):
    node.analysed(study("negative"))
    job = node.analysed(film := study())
    page.goto(node.url)
    for text in (film.AccessionNumber, film.PatientID, f" {film.StudyInstanceUID} "):
        page.keyboard.press("/")
        with page.expect_navigation():
            page.keyboard.type(f"{text}\n")
        expect(page.get_by_role("rowheader")).to_have_text([f"#{job.id}"])

    press(page, f"Job {job.id}")
    expect(page.get_by_role("row", name="left kidney")).to_contain_text("8.0 mm")
    sent = [each for each in pacs.stored if each.StudyInstanceUID == film.StudyInstanceUID]
    capture = next(each for each in sent if "ConversionType" in each)
    expect(page.get_by_alt_text("Secondary Capture")).to_have_js_property("naturalWidth", capture.Columns)
    for each in sent:
        expect(page.get_by_role("row", name=each.SOPInstanceUID)).to_contain_text("sent")
    expect(page.locator(".timeline .badge")).to_have_text(
        ["queued", "running", "done", "pending", "sending", "sent"]
    )

    page.keyboard.press("/")
    page.keyboard.type("nobody\n")
    expect(page.get_by_text("No job matches.")).to_be_visible()


def test_retry_analyses_a_skipped_prior_and_the_page_follows_it(page, node, pacs):
    job = node.analysed(film := study(StudyDate="20010203"))
    assert job.state == "skipped"
    page.goto(f"{node.url}/jobs/{job.id}")
    press(page, "Retry")
    expect(page.get_by_role("main")).to_contain_text("written into an old study, of 2001-02-03")
    press(page, "Retry the job")
    expect(page.get_by_role("heading", level=1)).to_contain_text("done")
    expect(page.get_by_role("row", name="Segmentation").first).to_contain_text("sent")
    expect(page.locator(".timeline")).to_contain_text("Retried by admin at the console from 127.0.0.1")
    assert "SEG" in pacs.modalities(film)


def test_html_in_a_header_is_shown_as_text(page, node):
    name = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    job = node.analysed(
        study(PatientName=name, PatientID='"><b id=x>{{7*7}}', AccessionNumber="<i id=x>&amp;")
    )
    node.sender("<u id=x>'\"").echo()
    wait_until(lambda: "<u id=x>" in node.web.read("/callers"), "the rejection")
    header = [name, '"><b id=x>{{7*7}}', "<i id=x>&amp;"]
    for path, texts in {"/jobs": header, f"/jobs/{job.id}": header, "/callers": ["<u id=x>'\""]}.items():
        page.goto(node.url + path)
        for text in texts:
            expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.locator("#x, main script, img[src=x]")).to_have_count(0)

    page.keyboard.press("/")
    page.keyboard.type('"><b id=x>{{7*7}}\n')
    expect(page.get_by_role("rowheader")).to_have_text([f"#{job.id}"])
    expect(page.get_by_role("searchbox")).to_have_value('"><b id=x>{{7*7}}')


def test_removing_a_peer_shows_its_deliveries_cancelled(page, node):
    fields = peer("GONE", free_port()) | {"results": ["sc", "sr"], "results_to": "."}
    node.web.submit("/peers/new", name="gone", **fields).raise_for_status()
    node.send(study(), "GONE")
    wait_until(lambda: node.jobs()[-1].deliveries, "the results")
    page.goto(f"{node.url}/peers")
    press(page, "Remove gone")
    expect(page.get_by_role("main")).to_contain_text("cancels 2 waiting results")
    press(page, "Remove the peer")
    expect(page.get_by_role("status")).to_have_text("Removed gone, and cancelled 2 waiting results.")
    expect(page.get_by_role("row").last).to_contain_text("2 cancelled")
    assert not node.sender("GONE").echo()


def test_silent_trial_is_reviewed_and_exported_and_ending_it_sends_nothing_old(page, node, pacs):
    page.goto(f"{node.url}/trial")
    press(page, "Start a trial")
    press(page, "Start the trial")
    expect(page.get_by_role("status")).to_contain_text("has started")
    films = [study(PatientName="=1+1", PatientID="00123"), study("negative")]
    first, second = map(node.analysed, films)

    for job, keys in ((first, "3tphlebolith, 3 mm\n\n"), (second, "n")):
        page.goto(f"{node.url}/jobs/{job.id}")
        press(page, "Review")
        expect(page.locator("#review")).to_have_attribute("data-state", "ready")
        page.keyboard.type(keys)
        expect(page.locator("#next-step")).to_have_text("Saved.")

    page.goto(f"{node.url}/trial")
    expect(page.locator(".badge", has_text="Reviewed")).to_have_count(2)
    with page.expect_download() as download:
        press(page, "Export results as CSV")
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    columns = ("job", "outcome", "findings", "review", "review_note")
    assert [[row[name] for name in columns] for row in rows] == [
        [str(second.id), "no_stone_detected", "", "agree", ""],
        [str(first.id), "stones", "left kidney, 8.0 mm", "false_mark", "phlebolith, 3 mm"],
    ]
    assert (rows[1]["patient_name"], rows[1]["patient_id"]) == ("'=1+1", "'00123")

    press(page, "End the trial")
    page.get_by_role("button", name="End the trial").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("has ended")
    node.analysed(later := study())
    assert [pacs.modalities(film) for film in (*films, later)] == [[], [], ["SC", "SEG", "SR"]]


def test_every_page_names_its_controls_and_fits_a_narrow_window(page, node):
    job = node.analysed(study())
    unnamed = """[...document.querySelectorAll("a, button, select, input:not([type=hidden])")]
        .filter(e => !(e.ariaLabel || e.labels?.length || e.innerText.trim() || e.querySelector("img")?.alt))
        .map(e => e.outerHTML)"""
    page.set_viewport_size({"width": 400, "height": 700})
    for path in (
        "",
        "jobs",
        f"jobs/{job.id}",
        "peers",
        "peers/new",
        "callers",
        "replaced",
        "trial",
        "reviews",
    ):
        page.goto(f"{node.url}/{path}")
        assert page.evaluate(unnamed) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, path
    page.set_viewport_size({"width": 1280, "height": 720})


def test_status_says_when_it_has_lost_the_node(page, node):
    page.goto(node.url)
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The node is not answering.")
    page.context.set_offline(False)
