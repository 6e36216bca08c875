"""Finding a job and reading where its result is, in Chromium, on a laptop's screen and a phone's."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from kubnode.admin import users
from kubnode.admin.audit import trail
from tests.support.console import Client, console, echoing_archive, study
from tests.support.programs import program

TIMEOUT_MS = 120_000
SAME_STUDY = ("PatientName", "PatientID", "AccessionNumber", "StudyInstanceUID")
SCREENS = {"laptop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 750}}


@pytest.fixture(scope="module")
def pacs():
    with echoing_archive() as archive:
        yield archive


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with console(tmp_path_factory.mktemp("node"), pacs=pacs.peer) as node:
        for name, accession, day, description in (
            ("Smith^John", "ACC2027-004711", "20260302", "XR Abdomen KUB"),
            ("Müller^Zoë", "ACC2027-000815", "20250101", "Röntgen Becken"),
        ):
            details = {"PatientName": name, "AccessionNumber": accession, "StudyDescription": description}
            node.analysed(study(**details, StudyDate=day, SpecificCharacterSet="ISO_IR 192"))
        yield node


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(params=SCREENS)
def page(request, browser, node):
    options = {"viewport": SCREENS[request.param], "base_url": node.url, "permissions": ["clipboard-read"]}
    with browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_cookies([{"name": n, "value": v, "url": node.url} for n, v in node.web.cookies.items()])
        yield context.new_page()


def is_within_the_width(page, locator):
    box = locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]


def test_jobs_are_found_sorted_and_filtered_as_people_ask(page):
    def search(found):
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("rowheader")).to_have_text(found)

    page.goto("/jobs")
    for text, found in {"smith, john": ["#1"], "MULLER": ["#2"], "0815": ["#2"], "#1": ["#1"]}.items():
        page.get_by_role("searchbox").fill(text)
        search(found)
    row = page.get_by_role("row", name="Smith")
    for text in ("done", "1 stone", "2026-03-02", "XR Abdomen KUB", "3 sent"):
        assert is_within_the_width(page, row.get_by_text(text)), text

    page.get_by_role("searchbox").fill("acc2027")
    page.get_by_label("Sort by").select_option("Latest study")
    search(["#1", "#2"])
    page.get_by_text("Filters").click()
    page.get_by_label("Description", exact=True).fill("rontgen")
    search(["#2"])
    page.get_by_label("Study from").fill("0027-01-01")
    search([])
    expect(page.get_by_role("alert")).to_contain_text("Study from: 0027-01-01 is not a date. Check the year")


def test_the_list_follows_new_jobs_and_keeps_what_is_being_typed(page, node):
    page.goto("/jobs")
    page.get_by_role("searchbox").fill("half a na")
    job = node.analysed(study())
    expect(page.get_by_role("rowheader").first).to_have_text(f"#{job.id}")
    expect(page.get_by_role("searchbox")).to_have_value("half a na")


def test_a_job_says_that_the_pacs_is_down_and_is_sent_now(page, node, pacs):
    pacs.__exit__()
    number = len(node.jobs()) + 1
    node.send(film := study())
    page.goto(f"/jobs/{number}")
    sentence = page.locator("#progress")
    down = r"Analysed\. Not at pacs yet: it has not answered since \d\d:\d\d.*Next try at \d\d:\d\d"
    expect(sentence).to_contain_text(re.compile(down))
    expect(sentence).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("left kidney").first).to_be_in_viewport()
    page.get_by_role("button", name="Send now").click()
    expect(page.get_by_role("status").first).to_contain_text("pacs")
    pacs.__enter__()
    expect(sentence).to_contain_text("Analysed. At pacs since")

    page.goto(f"/jobs/{node.analysed(film).id}")
    sentence.get_by_role("link", name=f"Open job {number}").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"Job {number}")


def test_after_a_refusal_only_what_is_missing_is_sent_again(page, node, pacs):
    pacs.answer = lambda event: 0xA900 if event.dataset.Modality == "SEG" else 0
    job = node.analysed(film := study())
    pacs.answer = lambda event: 0
    page.goto(f"/jobs/{job.id}")
    expect(page.locator("#progress")).to_contain_text("Only 2 of 3 objects at pacs: it refused the rest")
    page.get_by_role("button", name="Send results again").click()
    expect(page.locator("#progress")).to_contain_text("At pacs since")
    assert pacs.modalities(film) == ["SC", "SEG", "SR"]


def test_the_report_is_copied_with_one_press(page, node):
    page.goto("/jobs/1")
    page.get_by_role("button", name="Copy").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "8" in copied and copied.strip() == node.web.api("/jobs/1").json()["report"].strip()


def test_a_reader_sees_a_job_and_no_admin_action(node):
    with Client(node.url) as reader:
        reader.log_in(users.add_user(node.store, "rita", users.UserRole.READER, "the tests"), name="rita")
        assert "At pacs since" in reader.read("/jobs/1") and "#1" in reader.read("/jobs?q=smith")
        assert "Send results again" in node.web.read("/jobs/1")
        assert "Send results again" not in reader.read("/jobs/1")
        assert "Start a trial" not in reader.read("/trial")
    assert any("rita" in entry.party for entry in trail(node.store, job_id=1))


def test_one_report_covers_a_studys_films_and_counts_a_resend_once(node):
    first = study("negative")
    second = study(**{name: first[name].value for name in SAME_STUDY})
    other_patient = study(StudyInstanceUID=first.StudyInstanceUID)
    job, *_ = map(node.analysed, (first, second, second, other_patient))
    [found] = node.web.api("/studies", accession_number=first.AccessionNumber).json()["studies"]
    assert "left kidney" in found["study_report"] and "left kidney" not in found["jobs"][0]["report"]
    page = node.web.read(f"/jobs/{job.id}")
    assert "Report on the study's 2 images" in page and " ".join(found["study_report"].split()) in page
