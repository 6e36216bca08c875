"""Reviews in Chromium: what a reader sees and presses, and that no review is lost or wrong."""

import itertools
import json
import re
from datetime import date

import numpy as np
import pytest
from playwright.sync_api import expect
from pydicom.uid import generate_uid
from sqlalchemy import update

from kubnode.admin.reviews.cases import find_case
from kubnode.admin.users import UserRole, add_user, reset_password
from kubnode.store import tables
from tests.support.console import console, study
from tests.support.films import radiograph
from tests.support.node import ROWS
from tests.support.programs import wait_until
from tests.support.reviewing import Reader, chromium
from tests.support.series import ct_series

QUEUE = "/reviews/queues/instructive"
GREY_AT = """([x, y]) => {
  const canvas = document.querySelector("#image canvas"), box = canvas.getBoundingClientRect();
  return canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data[0];
}"""
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with console(tmp_path_factory.mktemp("node"), node={"quiet_s": 1}, review={"sample_share": 0}) as node:
        yield node


@pytest.fixture
def node(running):
    """With empty queues."""
    with running.store.engine.begin() as connection:
        connection.execute(update(tables.cases).values(is_offered=False))
    return running


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_reader(browser, node):
    made = []

    def make():
        name = f"reader{next(_numbers)}"
        password = add_user(node.store, name, UserRole.READER, "the tests")
        made.append(Reader(browser, node.url, password, name))
        made[-1].name, made[-1].password = name, password
        return made[-1]

    yield make
    for each in made:
        each.page.context.close()
        assert each.errors == []


@pytest.fixture
def reader(new_reader):
    return new_reader()


def outline_box(reader):
    """Of the first mark. It is found and measured in one script, since every drawing replaces it."""
    script = """document.querySelector("[data-mark='1'] path")?.getBoundingClientRect().toJSON()"""
    return reader.page.wait_for_function(script).json_value()


def analysed(node, *scripts):
    return [node.analysed(study(script)).id for script in scripts]


def analysed_ct(node):
    """With two marks, on different slices."""
    number = len(node.jobs()) + 1
    own = {
        "StudyInstanceUID": generate_uid(),
        "PatientID": f"CT-{number}",
        "StudyDate": f"{date.today():%Y%m%d}",
    }
    slices = ct_series(**own)
    with node.association(slices[0].SOPClassUID) as send:
        assert send(*slices) == {0}
    return node.settled(number)[-1].id


def reviews(node, job):
    """By reader: the conclusion, the verdicts and the note."""
    return {
        each.reader: (each.review.conclusion, dict(each.review.verdicts), each.review.note)
        for each in find_case(node.store, job).reviews
    }


def says(reader, text):
    expect(reader.page.locator("#next-step")).to_contain_text(text)


def test_film_with_no_mark_takes_one_key_and_a_mark_takes_one_more(node, reader):
    marked, unmarked = analysed(node, "stone", "negative")
    reader.open(QUEUE)
    while job := reader.job():
        reader.press(*(["3", "Enter"] if job == marked else ["n"]))
    reader.saved()
    assert reviews(node, marked) == {reader.name: ("no_stone", {1: "phlebolith"}, "")}
    assert reviews(node, unmarked) == {reader.name: ("no_stone", {}, "")}


def test_keys_reach_the_note_only_once_it_is_opened_and_never_judge_from_there(node, reader):
    [job] = analysed(node, "stone")
    reader.open(f"/jobs/{job}/review")
    reader.press("1", "2", "x", "Enter")
    reader.saved()
    assert reviews(node, job) == {reader.name: ("stones", {1: "stone"}, "")}

    reader.page.keyboard.type("t2 mm, <b>not</b> sure\n")
    assert reviews(node, job) == {reader.name: ("stones", {1: "stone"}, "")}
    reader.press("Enter")
    expect(reader.page.locator("#readers")).to_contain_text("2 mm, <b>not</b> sure")
    assert reviews(node, job) == {reader.name: ("stones", {1: "stone"}, "2 mm, <b>not</b> sure")}


def test_no_mark_is_rejected_where_there_is_none_and_no_answer_contradicts_another(node, reader):
    unmarked, marked = analysed(node, "negative", "stone")
    reader.open(f"/jobs/{unmarked}/review")
    reader.press("2")
    says(reader, "There is no mark to judge.")
    reader.press("Enter")
    says(reader, "Press N for no stone")

    reader.open(f"/jobs/{marked}/review")
    reader.press("Enter")
    says(reader, "Mark 1 needs an answer.")
    for key in "nc":
        reader.press("1", key)
        says(reader, "You have named a stone here.")
    reader.saved()
    assert reviews(node, unmarked) == reviews(node, marked) == {}

    key = find_case(node.store, unmarked).case.result_key
    sent = {"result_key": key, "conclusion": "no_stone", "verdicts": {1: "other"}, "missed": [], "note": ""}
    for review, fault in ((json.dumps(sent), "has no mark 1"), ("{", "Invalid JSON")):
        answer = node.web.submit(f"/jobs/{unmarked}/review", reader="admin", review=review)
        assert answer.status_code == 400 and fault in answer.text


def test_review_made_after_the_session_ended_waits_for_its_own_reader(node, reader, new_reader):
    [job], other = analysed(node, "stone"), new_reader()
    reader.open(QUEUE)
    password = reset_password(node.store, reader.name, "the tests")
    reader.press("1", "Enter")
    expect(reader.page.locator("#outbox")).to_contain_text("when the same reader logs in here")

    reader.log_in(other.name, other.password)
    assert reader.open(f"/jobs/{job}/review") == job
    says(reader, "What is mark 1?")
    reader.page.goto(f"{node.url}/reviews")
    reader.page.get_by_role("button", name="Log out").click()
    assert reviews(node, job) == {}

    reader.log_in(reader.name, password)
    reader.saved()
    assert reviews(node, job) == {reader.name: ("stones", {1: "stone"}, "")}
    assert reader.page.evaluate("localStorage.length") == 0


def test_open_page_saves_nothing_as_the_user_who_logged_in_from_another_tab(node, reader, new_reader):
    [job], other = analysed(node, "negative"), new_reader()
    reader.open(f"/jobs/{job}/review")
    reader.page.request.post(f"{node.url}/login", form={"name": other.name, "password": other.password})
    reader.press("n")
    expect(reader.page.locator(".who")).to_have_text(other.name)
    assert reader.job() == job and reviews(node, job) == {}
    assert node.web.submit(f"/jobs/{job}/review", reader=reader.name, review="{}").status_code == 403


def test_half_done_case_outlasts_a_new_login(node, reader):
    job = analysed_ct(node)
    reader.open(QUEUE)
    reader.press("1")
    password = reset_password(node.store, reader.name, "the tests")
    reader.page.reload()
    reader.log_in(reader.name, password)
    assert reader.job() == job
    says(reader, "What is mark 2?")


def test_reviews_made_while_the_node_is_unreachable_are_saved_when_it_answers(node, reader):
    jobs = analysed(node, "negative", "negative")
    with reader.page.expect_request_finished(lambda _: len(pixels) == 2, timeout=120_000):
        pixels = []
        reader.page.on("response", lambda response: "/pixels" in response.url and pixels.append(response))
        reader.open(QUEUE)
    pixels[1].finished()
    reader.page.context.set_offline(True)
    for _ in jobs:
        reader.job()
        reader.press("n")
    expect(reader.page.locator("#outbox")).to_contain_text("2 reviews are kept in this browser")
    assert [reviews(node, job) for job in jobs] == [{}, {}]

    reader.page.context.set_offline(False)
    reader.saved()
    assert [list(reviews(node, job)) for job in jobs] == [[reader.name]] * 2
    assert reader.job() is None


def test_review_that_waited_long_does_not_replace_a_later_one(node):
    [job] = analysed(node, "negative")
    sent = {
        "result_key": find_case(node.store, job).case.result_key,
        "verdicts": {},
        "missed": [],
        "note": "",
    }
    for conclusion, age_s, status in (("no_stone", 0, 200), ("cannot_tell", 3600, 409)):
        review = json.dumps(sent | {"conclusion": conclusion})
        answer = node.web.submit(f"/jobs/{job}/review", reader="admin", review=review, age_s=age_s)
        assert answer.status_code == status
    assert reviews(node, job)["admin"][0] == "no_stone"


def test_refused_review_is_reported_until_it_is_dismissed(node, reader):
    [job] = analysed(node, "negative")
    reader.open(QUEUE)
    with node.store.engine.begin() as connection:
        connection.execute(update(tables.cases).filter_by(job_id=job).values(result_key="another"))
    reader.press("n")
    expect(reader.page.locator("#outbox")).to_contain_text(f"The review of job {job} was not saved.")
    reader.page.goto(f"{node.url}/jobs")
    reader.page.get_by_role("button", name="Dismiss").click()
    reader.saved()


def test_readers_get_different_cases(node, new_reader):
    analysed(node, *["negative"] * 4)
    first, second = new_reader(), new_reader()
    assert None is not first.open(QUEUE) != second.open(QUEUE) is not None


def test_second_reader_sees_no_answer_before_their_own_and_both_are_kept(node, new_reader):
    [job], first, second, third = analysed(node, "stone"), new_reader(), new_reader(), new_reader()
    first.open(QUEUE)
    first.page.keyboard.type("3ta round one\n\n")
    first.saved()

    assert second.open(QUEUE) is None
    for path in (f"/jobs/{job}", f"/jobs/{job}/review/case", "/jobs", "/trial"):
        assert not re.search(
            "phlebolith|round one|false.mark", second.page.request.get(node.url + path).text(), re.I
        )
    second.page.goto(f"{node.url}/reviews")
    second.page.get_by_label("Most instructive").get_by_role("button", name="Double reading").click()
    assert second.job() == job
    says(second, "What is mark 1?")
    second.press("1", "Enter")
    second.saved()
    assert reviews(node, job) == {
        first.name: ("no_stone", {1: "phlebolith"}, "a round one"),
        second.name: ("stones", {1: "stone"}, ""),
    }

    difference = f"Mark 1: {first.name} says phlebolith, and {second.name} says stone."
    for each, text in ((second, difference), (third, "Shown once you have given your own review.")):
        each.page.goto(f"{node.url}/reviews/disagreements")
        expect(each.page.get_by_role("row", name=f"Job {job}")).to_contain_text(text)
    assert "phlebolith" not in third.page.content()


def test_verdict_on_a_whole_image_from_0_2_0_stays_on_the_jobs_page(node):
    [job] = analysed(node, "stone")
    with node.store.engine.begin() as connection:
        connection.execute(
            update(tables.jobs).filter_by(id=job).values(review="false_mark", review_note="A rib.")
        )
        connection.execute(update(tables.cases).filter_by(job_id=job).values(has_old_verdict=True))
    assert "Earlier verdict on the whole image: false mark. Note: A rib." in node.web.read(f"/jobs/{job}")


@pytest.mark.parametrize("size", [(1280, 720), (900, 420)])
def test_no_key_scrolls_the_film_away(node, reader, size):
    [job] = analysed(node, "stone")
    reader.page.set_viewport_size({"width": size[0], "height": size[1]})
    reader.open(f"/jobs/{job}/review")
    before = reader.page.locator("#image").bounding_box()
    assert before["y"] == 0 and 0.8 * size[1] < before["height"] <= size[1]
    for key in ("1", "Space", "End", "PageDown", "ArrowDown", "t", "Escape", *["Tab"] * 30):
        reader.press(key)
    assert reader.page.locator("#image").bounding_box() == before


def test_key_before_the_next_image_is_on_screen_judges_nothing(node, reader):
    analysed(node, "negative", "negative")
    first = reader.open(QUEUE)
    held = []
    reader.page.route(
        lambda url: "/pixels" in url and f"/jobs/{first}/" not in url, lambda route: held.append(route)
    )
    assert reader.open(QUEUE) == first
    reader.press("n", "n", "c")
    while not held:
        reader.page.wait_for_timeout(50)
    reader.press("n")
    expect(reader.page.locator("#image .wait")).to_have_text("Loading…")
    held[0].continue_()
    second = reader.job()
    reader.saved()
    assert (list(reviews(node, first)), reviews(node, second)) == ([reader.name], {})


def test_held_or_bouncing_key_judges_one_case(node, reader):
    jobs = analysed(node, *["negative"] * 3)
    reader.open(QUEUE)
    reader.page.keyboard.down("n")
    second = reader.job()
    reader.page.keyboard.down("n")  # the keyboard repeats it
    assert reader.job() == second
    reader.page.keyboard.up("n")

    # A second press, in the moment in which the next case appears.
    reader.page.evaluate("""() => new MutationObserver(() => review.dataset.state === "shown"
        && document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "n", bubbles: true})))
        .observe(review, {attributeFilter: ["data-state"]})""")
    reader.press("n")
    assert reader.job() not in (second, None)
    reader.saved()
    assert sum(len(reviews(node, job)) for job in jobs) == 2


def test_undo_takes_back_an_answer_and_then_returns_to_the_last_case(node, reader):
    analysed(node, "stone", "stone")
    first = reader.open(QUEUE)
    reader.press("1", "u")
    says(reader, "What is mark 1?")
    reader.press("1", "Enter")
    second = reader.job()
    reader.press("u")
    assert reader.job() == first
    reader.press("6", "Enter")
    assert reader.job() == second
    reader.press("s")
    assert reader.job() is None
    reader.saved()
    assert (reviews(node, first), reviews(node, second)) == ({reader.name: ("no_stone", {1: "bone"}, "")}, {})


def test_turned_film_is_upright_and_its_mark_and_a_click_lie_on_their_own_pixels(node, reader):
    pixels = np.random.default_rng(1).integers(1000, 1100, (ROWS["stone"], 160))
    pixels[150:170, 20:40] = 4000
    job = node.analysed(radiograph(pixels, 2.0, StudyDate=f"{date.today():%Y%m%d}")).id
    with node.store.engine.begin() as connection:
        case = tables.cases.select().filter_by(job_id=job)
        findings = connection.execute(case).one().findings | {"orientation": [1, True]}
        connection.execute(update(tables.cases).filter_by(job_id=job).values(findings=findings))

    def upright(row, column):  # a quarter turn anticlockwise, and a mirror
        return 1 - (column + 0.5) / 160, 1 - (row + 0.5) / 200

    reader.open(f"/jobs/{job}/review")
    assert reader.page.evaluate(GREY_AT, reader.place(*upright(160, 30))) == 255
    outline = outline_box(reader)
    middle = outline["x"] + outline["width"] / 2, outline["y"] + outline["height"] / 2
    assert middle == pytest.approx(reader.place(*upright(61.5, 111)), abs=1)
    expect(reader.page.locator("#image .side")).to_have_text(["R", "L"])

    reader.page.route("**/outline", lambda route: route.abort())
    reader.click(*upright(160, 30))
    expect(reader.page.locator("#marks")).to_contain_text("Stone, as a point")
    reader.press("2", "Enter")
    reader.saved()
    [stone] = find_case(node.store, job).review.missed
    assert stone[0].centre == (160, 30)


def test_double_click_adds_one_stone_and_a_quick_click_elsewhere_adds_another(node, reader):
    [job] = analysed(node, "negative")
    reader.open(f"/jobs/{job}/review")
    reader.page.route("**/outline", lambda route: route.abort())
    first, second = reader.place(0.3, 0.3), reader.place(0.6, 0.6)
    reader.page.mouse.dblclick(*first)
    reader.page.mouse.click(*second)
    expect(reader.page.locator("#marks li em")).to_have_text(["Stone, as a point"] * 2)


def test_window_parts_greys_that_eight_bits_would_not_and_zoom_pan_and_hiding_work(node, reader):
    pixels = np.full((ROWS["stone"], 160), 30000)
    pixels[:, 80:], pixels[:20], pixels[-20:] = 30040, 0, 60000
    job = node.analysed(radiograph(pixels, 2.0, bits=16, StudyDate=f"{date.today():%Y%m%d}")).id
    reader.open(f"/jobs/{job}/review")
    left, right, mouse = reader.place(0.5, 0.25), reader.place(0.5, 0.75), reader.page.mouse

    def drag(start, across, button):
        mouse.move(*start)
        mouse.down(button=button)
        mouse.move(start[0] + across, start[1])
        mouse.up(button=button)
        reader.page.evaluate("new Promise(requestAnimationFrame)")

    def difference():
        return reader.page.evaluate(GREY_AT, right) - reader.page.evaluate(GREY_AT, left)

    assert difference() <= 1
    for _ in range(3):
        drag(right, -500, "right")
    assert difference() > 20

    mark = reader.page.locator("[data-mark='1'] path")
    before = outline_box(reader)
    drag(left, 50, "left")
    assert outline_box(reader)["x"] == pytest.approx(before["x"] + 50)
    reader.press("z")
    wait_until(lambda: outline_box(reader)["height"] > 3 * before["height"], "the zoom")
    reader.press("h")
    expect(mark).to_be_hidden()
    expect(reader.page.locator("#marks li")).to_have_count(1)  # a drag is no click


def test_ct_goes_to_each_mark_scrolls_and_rejects_no_mark_unseen(node, reader):
    job = analysed_ct(node)
    reader.open(QUEUE)
    facts, [first, second] = reader.page.locator("#image .facts"), reader.marks()
    expect(facts).to_contain_text(f"Slice {first['slice'] + 1} of 20")
    expect(reader.page.locator("#image g")).to_have_text(["1"])
    reader.press("ArrowDown")
    reader.page.mouse.move(300, 300)
    reader.page.mouse.wheel(0, 100)
    expect(facts).to_contain_text(f"Slice {first['slice'] + 3} of 20")

    reader.press("n")
    says(reader, "Look at mark 2 first.")
    expect(facts).to_contain_text(f"Slice {second['slice'] + 1} of 20")
    expect(reader.page.locator("#image g")).to_have_text(["2"])
    reader.press("1")
    expect(reader.page.locator("#image g")).to_have_text(["1"])
    reader.answer("9")
    reader.press("Enter")
    reader.saved()
    assert reviews(node, job) == {reader.name: ("stones", {1: "cannot_tell", 2: "stone"}, "")}


def test_possible_stone_has_a_dashed_ring(node, reader):
    probable, possible = analysed(node, "stone", "stone")
    summary = node.jobs()[possible - 1].summary
    summary["stones"][0]["certainty"] = "possible"
    with node.store.engine.begin() as connection:
        connection.execute(update(tables.jobs).filter_by(id=possible).values(summary=summary))
    for job, dashes in ((probable, "none"), (possible, "6px, 5px")):
        reader.open(f"/jobs/{job}/review")
        expect(reader.page.locator("#image circle")).to_have_css("stroke-dasharray", dashes)


def test_logout_hides_the_review_and_the_full_size_overlay_in_other_tabs(node, reader):
    [job] = analysed(node, "stone")
    pixels = reader.page.request.get(f"{node.url}/jobs/{job}/review/pixels")
    assert (len(pixels.body()), pixels.headers["cache-control"]) == (2 * 200 * 160, "no-store")
    review, overlay = (reader.page.context.new_page() for _ in range(2))
    review.goto(f"{node.url}/jobs/{job}/review")
    expect(review.locator("#review")).to_have_attribute("data-state", "ready")
    overlay.goto(f"{node.url}/jobs/{job}/sc.png")
    expect(overlay.get_by_alt_text("Secondary Capture")).not_to_have_js_property("naturalWidth", 0)

    reader.page.get_by_role("button", name="Log out").click()
    for tab in (review, overlay):
        expect(tab.get_by_label("Password")).to_be_visible()
