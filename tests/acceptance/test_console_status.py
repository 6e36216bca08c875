"""What the status page reports and links to, and that the pages fit the screen."""

import html
import re

import pytest
from playwright.sync_api import sync_playwright

from kubnode.admin.status import DAY_S
from kubnode.admin.users import UserRole, add_user
from kubnode.store.tables import deliveries, jobs
from tests.support.console import console, echoing_archive, study
from tests.support.programs import program, wait_until

LONG_NAME = "maria.rivera-montgomery@radiology.example"


@pytest.fixture
def node(tmp_path):
    with echoing_archive() as pacs, console(tmp_path, pacs=pacs.peer) as node:
        yield node


def test_results_that_a_trial_cancelled_are_reported_when_it_is_ended_in_the_file(node):
    def is_reported():
        return "The results of 1 job were cancelled when a trial began." in node.web.read("/")

    node.web.submit("/peers/pacs/pause", paused=True)
    node.send(study())
    wait_until(lambda: node.jobs()[0].deliveries, "the results")
    node.edit("[node]", "[node]\nsilent = true")
    node.settled(1)
    assert not is_reported()
    node.edit("silent = true", "silent = false")
    wait_until(is_reported, "the cancelled results on the status page")
    node.web.submit("/trial/cancelled")
    assert not is_reported()


def test_the_link_to_a_days_refusals_lists_an_old_job_refused_today_and_no_older_refusal(node):
    for script in ("stone", "negative"):
        node.analysed(study(script))
    with node.store.engine.begin() as connection:
        connection.execute(jobs.update().values(created_at=jobs.c.created_at - 3 * DAY_S))
        connection.execute(deliveries.update().values(state="refused"))
        older = deliveries.update().where(deliveries.c.job_id == 2)
        connection.execute(older.values(finished_at=deliveries.c.finished_at - 2 * DAY_S))
    link = re.search(r'href="([^"]*)">Peer pacs refused 3 objects', node.web.get("/").text)[1]
    assert re.findall(r"#(\d+)", node.web.read(html.unescape(link))) == ["1"]


def test_a_retry_that_was_confirmed_for_a_trial_asks_again_once_the_trial_has_ended(node):
    def told():
        return html.unescape(re.search(r'name="told" value="([^"]*)"', node.web.get("/jobs/1/retry").text)[1])

    node.edit("[node]", "[node]\nmax_study_age_days = 30")
    wait_until(lambda: node.running.config().node.max_study_age_days, "the age limit")
    node.analysed(study(StudyDate="20200101"))
    node.web.submit("/trial/start")
    stale = wait_until(lambda: "never sent" in told() and told(), "the trial")
    node.web.submit("/trial/end")
    wait_until(lambda: told() != stale, "the trial's end")
    assert "written into an old study" in node.web.submit("/jobs/1/retry", told=stale).text
    assert node.jobs()[0].state == "skipped"
    assert "put back in the queue" in node.web.submit("/jobs/1/retry", told=told()).text


def test_the_top_bar_and_the_tables_fit_every_width(node):
    node.analysed(study("negative"))
    node.web.submit("/trial/start")
    wait_until(lambda: node.running.config().node.silent, "the trial")
    node.analysed(study())
    password = add_user(node.store, LONG_NAME, UserRole.ADMIN, "the tests")
    parts = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program("chromium")) as browser:
        page = browser.new_page(base_url=node.url)
        page.request.post("/login", form={"name": LONG_NAME, "password": password})
        for path in ("/", "/trial", "/jobs/1"):
            page.goto(path)
            for width in (390, 1024, 1181, 1200, 1366):
                page.set_viewport_size({"width": width, "height": 768})
                brand, log_out = (page.get_by_text(name, exact=True).first for name in ("kubnode", "Log out"))
                assert log_out.bounding_box()["y"] < brand.bounding_box()["height"] / 2, width
                assert page.evaluate(f"{parts}.every(part => part.scrollWidth <= part.clientWidth)"), width
