import json

import numpy as np
import pytest

from kubnode.geometry import Mask
from tests.support.datasets import SHAPE, drawn, painted, read, refusal, write_films

BOX = Mask(30, 20, np.ones((6, 10), bool))
BOX_POLYGON = [[20, 30, 30, 30, 30, 36, 20, 36]]
BOX_RUNS = [2430, *[6, 114] * 9, 6, 8004]
BOX_PACKED = "n[26b300000000000000000bf7"  # as pycocotools writes BOX


def write_coco(path, segmentations, file_name="a.png", size=SHAPE):
    """`segmentations` by the name of their category."""
    content = {
        "images": [{"id": 5, "file_name": file_name, "height": size[0], "width": size[1]}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(segmentations)],
        "annotations": [
            {"image_id": 5, "category_id": number, "segmentation": segmentation}
            for number, segmentation in enumerate(segmentations.values())
        ],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    "segmentation", [BOX_POLYGON, {"size": SHAPE, "counts": BOX_RUNS}, {"size": SHAPE, "counts": BOX_PACKED}]
)
def test_polygon_and_run_lengths_give_exactly_their_pixels(tmp_path, segmentation):
    write_films(tmp_path, "images/a.png")
    classes = {"kidney-stone": segmentation, "phlebolith": [[50, 50, 60, 50, 60, 60]]}
    write_coco(tmp_path / "annotations/instances.json", classes)
    assert np.array_equal(drawn(read(tmp_path)["images/a.png"]), painted(BOX))


def test_round_polygon_keeps_its_area_and_is_cut_at_the_edge(tmp_path):
    write_films(tmp_path, "a.png")
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circles = [np.column_stack([x + 12 * np.cos(angles), 50 + 12 * np.sin(angles)]) for x in (0, 40.3)]
    write_coco(tmp_path / "coco.json", {"stone": [circle.ravel().tolist() for circle in circles]})
    areas = sorted(stone.mask.area for stone in read(tmp_path)["a.png"].stones())
    assert areas == pytest.approx([np.pi * 72, np.pi * 144], rel=0.02)


def test_each_file_outlines_the_films_beside_it(tmp_path):
    write_films(tmp_path, "train/a.png", "valid/a.png")
    write_coco(tmp_path / "train/_annotations.coco.json", {"stone": BOX_POLYGON})
    write_coco(tmp_path / "valid/_annotations.coco.json", {"stone": [[0, 0, 4, 0, 4, 4, 0, 4]]})
    assert [case.stones()[0].mask.area for case in read(tmp_path).values()] == [60, 16]


@pytest.mark.parametrize(
    ("segmentations", "changes", "problem"),
    [
        ({}, {}, "a.png: is listed in coco.json with nothing drawn"),
        ({"stone": []}, {}, "coco.json, a.png: a stone has no outline, box or point"),
        ({"stone": [[0.2, 0.2, 0.3, 0.2, 0.3, 0.3]]}, {}, "a polygon covers no pixel"),
        ({"stone": [[1, 2, 3]]}, {}, "coco.json, a.png: cannot be read"),
        ({"stone": {"size": SHAPE, "counts": [10**12]}}, {}, "run lengths do not add up"),
        ({"stone": BOX_POLYGON}, {"size": (640, 640)}, "is 640 x 640 pixels and its film is 96 x 120"),
        ({"stone": BOX_POLYGON}, {"file_name": "b.png"}, "coco.json: b.png is not there"),
    ],
)
def test_fault_is_named(tmp_path, segmentations, changes, problem):
    write_films(tmp_path, "a.png")
    write_coco(tmp_path / "coco.json", segmentations, **changes)
    assert problem in refusal(tmp_path)


def test_missing_key_is_named(tmp_path):
    write_films(tmp_path, "a.png")
    (tmp_path / "coco.json").write_text('{"images": [{"id": 1}], "annotations": []}')
    assert "coco.json: cannot be read: 'file_name' is missing" in refusal(tmp_path)
