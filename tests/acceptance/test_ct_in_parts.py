"""`kubnode serve` with the shipped model, a CT that comes in parts, and a clock that steps."""

import os
import subprocess

import pytest
from pydicom import uid

from kubnode import pipeline
from kubnode.phantom.ct import make_ct_phantom
from kubnode.pipeline.models import Models, load_ct_model
from tests.support.node import Archive, Node
from tests.support.programs import program, wait_until


@pytest.fixture(scope="module")
def datasets():
    return make_ct_phantom(slice_mm=5, pixel_mm=1.2).datasets()


def test_the_model_shows_which_series_end_short(datasets):
    models, count = Models(None, load_ct_model), len(datasets)
    parts = [datasets, datasets[:3], datasets[: count // 2], datasets[count // 4 :], datasets[: -count // 4]]
    results = (pipeline.examine_series(part, models.ct) for part in parts)
    assert [result.analysis.partial for result in results] == [False, True, True, True, True]


def test_a_ct_gets_one_whole_result_through_a_pause_and_steps_of_the_clock(datasets, tmp_path):
    offset, half = tmp_path / "offset", len(datasets) // 2

    def step(to, count):
        offset.with_suffix(".new").write_text(to)
        offset.with_suffix(".new").replace(offset)
        wait_until(lambda: node.log().count("the clock has stepped") == count, "the step to be noticed")

    offset.write_text("+0")
    library = subprocess.check_output([program("faketime"), "-m", "now", "printenv", "LD_PRELOAD"], text=True)
    # Under libfaketime 0.9.10, time.sleep fails with EINVAL.
    sleep = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"
    (tmp_path / "sitecustomize.py").write_text(sleep)
    env = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": library.strip(),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    with Archive() as pacs, Node(tmp_path, node={"quiet_s": 2}, pacs=pacs.peer).process(env=env) as node:
        with node.association(uid.CTImageStorage) as store:
            assert store(*datasets[:10]) == {0}
            step("+1h", 1)
            assert store(*datasets[10:half]) == {0}
        wait_until(lambda: "Waiting for more slices" in node.log(), "the half to be put back", 120)
        with node.association(uid.CTImageStorage) as store:
            assert store(*datasets[half:]) == {0}
        step("+0", 2)
        part, whole = node.settled(2)
    assert (part.state, part.deliveries) == ("skipped", ())
    assert (whole.outcome, whole.summary["slices"]) == ("stones", len(datasets))
