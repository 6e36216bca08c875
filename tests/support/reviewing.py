"""Drives the review page in Chromium, as a reader does."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

TIMEOUT_MS = 120_000


@contextmanager
def chromium():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))
        try:
            yield browser
        finally:
            browser.close()


class Reader:
    """A browser of its own, which is logged in. A script's error or a broken policy is kept in `errors`."""

    def __init__(self, browser, url, password, name="admin", size=(1280, 720)):
        self.url, self.errors = url, []
        self.page = browser.new_context(viewport={"width": size[0], "height": size[1]}).new_page()
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("console", lambda line: "Security Policy" in line.text and self.errors.append(line.text))
        self.page.goto(f"{url}/login")
        self.log_in(name, password)

    def log_in(self, name, password):
        self.page.get_by_label("User name").fill(name)
        self.page.get_by_label("Password").fill(password)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def open(self, path):
        """`/reviews/queues/sample`, `/reviews/queues/instructive` or `/jobs/N/review`. Returns as `job`."""
        self.page.goto(self.url + path)
        return self.job()

    def job(self):
        """Waits until a case takes keys, and returns its job's number; or None at the end of the queue."""
        page = self.page.locator("#review:is([data-state=ready], [data-state=finished], [data-state=failed])")
        assert page.get_attribute("data-state") != "failed", self.page.inner_text("#image .wait")
        return int(number) if (number := page.get_attribute("data-job")) else None

    def marks(self):
        """Each has its `number`, and the `slice`, `row` and `column` of its middle in the source."""
        return self.page.request.get(f"{self.url}/jobs/{self.job()}/review/case").json()["marks"]

    def press(self, *keys):
        """1 is stone, 2 not a stone, 3 phlebolith; Enter saves; N is no stone, and C cannot tell."""
        for key in keys:
            self.page.keyboard.press(key)

    def answer(self, *keys):
        """One key for each mark. On CT, each waits until its mark's slice is on screen."""
        for key in keys:
            self.page.wait_for_selector("#review.answerable")
            self.press(key)

    def click(self, down, across):
        """Clicks a missed stone, at these shares of the upright image, and waits for its outline."""
        self.page.mouse.click(*self.place(down, across))
        expect(self.page.locator("#marks")).not_to_contain_text("Outlining")

    def place(self, down, across):
        """Where these shares of the upright image are on the screen, while the whole of it is shown."""
        fields = {"csrf": self.page.get_attribute("body", "data-csrf")}
        layout = self.page.request.post(f"{self.url}/jobs/{self.job()}/review/image", form=fields).json()
        height, width = layout["rows"] * layout["pixel_size"][0], layout["columns"] * layout["pixel_size"][1]
        box = self.page.locator("#image").bounding_box()
        scale = min(box["width"] / width, box["height"] / height)
        return (
            box["x"] + box["width"] / 2 + (across - 0.5) * width * scale,
            box["y"] + box["height"] / 2 + (down - 0.5) * height * scale,
        )

    def saved(self):
        """Waits until the node has answered for every review."""
        while self.page.evaluate("outbox.waiting().length"):
            self.page.wait_for_timeout(50)
        expect(self.page.locator("#outbox")).to_be_empty()
        assert self.errors == []
