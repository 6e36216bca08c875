"""From a reader's key to the next film on screen, in Chromium, through `kubnode serve` on loopback.

    python -m benchmarks.review [--films 20] [--look 2]

Each film is another phantom of 4240 x 3480 pixels. The reader looks at it for `--look` seconds, and presses
C. The time runs from that key's event until the frame with the next film has been painted. The baseline opens
each film's own review page, where nothing is loaded ahead. Needs Chromium.
"""

import argparse
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.report import report
from kubnode.admin.users import restore_admin
from kubnode.demo.servers import running_node, running_pacs
from kubnode.phantom.kub import make_phantom
from kubnode.store.database import open_store
from kubnode.store.tables import ReviewQueue

SHAPE, SPACING_MM = (4240, 3480), 0.1
STOPWATCH = """
let pressed = 0;
addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
new MutationObserver(([{ target }]) => {
  if (target.dataset.state === "shown") window.waited = performance.now() - pressed;
}).observe(document, { subtree: true, attributeFilter: ["data-state"] });
"""


def waited_s(page: Page) -> float | None:
    """Since the last key, or else since the page was asked for. None at the end of the queue."""
    state = page.locator("#review:is([data-state=ready], [data-state=finished])").get_attribute("data-state")
    return None if state == "finished" else float(page.evaluate("waited")) / 1000


def in_queue(page: Page, url: str, look_s: float) -> list[float]:
    page.goto(url)
    seconds = []
    while (waited := waited_s(page)) is not None:
        seconds.append(waited)
        page.wait_for_timeout(1000 * look_s)
        page.keyboard.press("c")
    return seconds[1:]  # no key leads to the first


def alone(page: Page, url: str) -> float:
    page.goto(url)
    return waited_s(page) or np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--films", type=int, default=20)
    parser.add_argument("--look", type=float, default=2, help="seconds that the reader spends on each film")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        running_pacs() as pacs,
        running_node(pacs.port, Path(folder) / "node.log") as node,
        sync_playwright() as driver,
    ):
        file, jobs = Path(folder) / "film.dcm", []
        for seed in range(options.films + 1):  # of one patient, so all are in one queue
            make_phantom(seed, spacing_mm=SPACING_MM, shape=SHAPE).dataset().save_as(
                file, enforce_file_format=True
            )
            node.send([file])
            jobs.append(node.settled_job().id)
        [url] = re.findall(r"http://127\.0\.0\.1:\d+", node.log.read_text())
        with open_store(node.settings) as store:
            password = restore_admin(store, "the benchmark")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(viewport={"width": 1920, "height": 1080}).new_page()
        page.set_default_timeout(120_000)
        page.add_init_script(STOPWATCH)
        page.request.post(f"{url}/login", form={"password": password})
        times = {
            "The next in a queue": [
                each
                for queue in ReviewQueue
                for each in in_queue(page, f"{url}/reviews/queues/{queue}", options.look)
            ],
            "Baseline: a job's own page": [alone(page, f"{url}/jobs/{job}/review") for job in jobs[1:]],
        }
        browser.close()
    rows = [
        [name, len(seconds), *(f"{figure:.2f}" for figure in np.percentile(seconds, [50, 95, 100]))]
        for name, seconds in times.items()
    ]
    header = ["Film", "Films", "Median", "95th percentile", "Slowest"]
    report(f"Seconds until a film of {SHAPE[0]} x {SHAPE[1]} is on a screen of 1920 x 1080", header, rows)


if __name__ == "__main__":
    main()
