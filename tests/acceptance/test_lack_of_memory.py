"""A sound image for which memory is too short is never called damaged, and ends as "Not analysed"."""

import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from pydicom import uid

from kubnode.cli.batch import analyse_jobs, plan_jobs
from kubnode.phantom.kub import make_phantom
from kubnode.pipeline import warm_up
from kubnode.pipeline.models import Models, load_kub_model
from tests.support import node as nodes
from tests.support.films import changed, radiograph, save
from tests.support.results import run
from tests.support.series import Thresholder, ct_series, enhanced, save_series

USED = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}
REASON = "The analysis ran out of memory."
SIDE = 5000  # 48 MiB of pixels
# The room is such that each runs out in another place: the file's map, pydicom, a codec, OpenCV, a network.
CASES = [
    ("uncompressed", resource.RLIMIT_AS, 32),
    ("uncompressed", resource.RLIMIT_DATA, 32),
    ("uncompressed", resource.RLIMIT_DATA, 130),
    ("deflated", resource.RLIMIT_DATA, 32),
    ("JPEG-LS", resource.RLIMIT_DATA, 70),
    ("JPEG 2000", resource.RLIMIT_DATA, 70),
    ("JPEG lossless", resource.RLIMIT_DATA, 70),
    ("RLE", resource.RLIMIT_DATA, 70),
    ("CT", resource.RLIMIT_DATA, 32),
    ("enhanced CT", resource.RLIMIT_AS, 32),
    ("phantom", resource.RLIMIT_DATA, 70),
]


def leave_room(limit, mib):
    used = 1024 * int(re.search(rf"{USED[limit]}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(limit, (used + mib * 2**20, resource.RLIM_INFINITY))


def large_film():
    return radiograph(cv2.resize(np.float32([[0, 1], [1, 0]]), (SIDE, SIDE), interpolation=0), 0.08)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("memory")
    for name, *_ in CASES:
        (root / name).mkdir(exist_ok=True)
    plain = save(large_film(), root / "uncompressed" / "film")
    converters = {
        "deflated": ("dcmconv", "+td"),
        "JPEG-LS": ("dcmcjpls",),
        "JPEG lossless": ("dcmcjpeg",),
        "RLE": ("dcmcrle",),
    }
    for name, command in converters.items():
        run(*command, plain, root / name / "film")
    film = large_film()
    film.compress(uid.JPEG2000Lossless)
    save(film, root / "JPEG 2000" / "film")
    save(radiograph(make_phantom(spacing_mm=0.8).pixels, 0.8), root / "phantom" / "film")
    slices = [changed(one, Rows=1200, Columns=1200, PixelData=bytes(2 * 1200**2)) for one in ct_series()]
    save_series(slices, root / "CT")
    whole = changed(
        enhanced(ct_series()), Rows=1200, Columns=1200, PixelData=bytes(2 * 1200**2 * len(slices))
    )
    save(whole, root / "enhanced CT" / "series")
    return root


@pytest.mark.parametrize(("name", "limit", "mib"), CASES)
def test_analyze_names_the_lack_of_memory_and_makes_a_capture(name, limit, mib, inputs, tmp_path):
    command = [sys.executable, "-m", __name__, inputs / name, tmp_path, str(limit), str(mib)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    [entry] = json.loads((tmp_path / "findings.json").read_text())
    assert (entry["outcome"], entry["reason"]) == ("failed", REASON)
    assert len(list(tmp_path.glob("*.sc.dcm"))) == 1


def models_with_little_room():
    warm_up()
    leave_room(resource.RLIMIT_AS, 32)
    return Models(nodes.ScriptedModel, Thresholder)


def test_the_node_tries_three_times_and_then_says_not_analysed(tmp_path, monkeypatch):
    monkeypatch.setattr(nodes, "scripted_models", models_with_little_room)
    with nodes.Archive() as archive:
        with nodes.Node(tmp_path, node={"quiet_s": 0.1}, pacs=archive.peer).scripted() as node:
            node.send(large_film())
            [job] = node.settled(1)
        assert (job.state, job.reason) == ("failed", f"{REASON} It was tried 3 times.")
        assert archive.modalities() == ["SC"]


if __name__ == "__main__":
    folder, out, limit, mib = sys.argv[1:]
    model = load_kub_model(device="cpu")
    warm_up()
    leave_room(int(limit), int(mib))
    analyse_jobs(
        plan_jobs(sorted(Path(folder).iterdir())), Models(lambda: model, Thresholder), Path(out), None
    )
