"""Boxes, points and whole-image labels, laid out as labelling tools and spreadsheets save them."""

import json

import numpy as np
import pytest

from kubnode.datasets import Extent, Label, Use, without_tests
from tests.support.datasets import OTHER_STONE, read, refusal, write_films, write_mask

# The films are 96 wide and 120 high. The stone's box is x 24 to 36 and y 30 to 48, around x 30 and y 39.
BOX = (Extent.BOX, 30, 24, 48, 36)
ROW = "0.3125 0.325 0.125 0.15"
HASH = "0123456789abcdef" * 2
PERCENT = {"x": 25, "y": 25, "width": 12.5, "height": 15, "rotation": 0}


def coco(names, *annotations):
    images = [{"id": at, "file_name": name, "width": 96, "height": 120} for at, name in enumerate(names)]
    categories = [{"id": 0, "name": "my-project"}, {"id": 1, "name": "Stone"}, {"id": 2, "name": "stent"}]
    listed = [{"image_id": 0, "category_id": 1, "segmentation": [], **each} for each in annotations]
    return json.dumps({"images": images, "categories": categories, "annotations": listed})


def task(image, *values, **more):
    size = {"original_width": 96, "original_height": 120}
    results = [
        {"type": "choices", "value": value} if "choices" in value else {"id": "r", "value": value, **size}
        for value in values
    ]
    return {"data": {"image": image}, "annotations": [{"result": results, **more}], "predictions": [7]}


def cvat(*contents):
    images = (
        f'<image id="0" name="{name}.png" width="96" height="120">{content}</image>'
        for name, content in zip("ab", contents, strict=False)
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><meta/>{"".join(images)}</annotations>'


def write(root, files):
    """A file with no text is a film."""
    for name, text in files.items():
        if text is None:
            write_films(root, name)
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, "utf-8", newline="")
    return root


def places(case):
    return [
        (one.extent, one.mask.top, one.mask.left, one.mask.bottom, one.mask.right) for one in case.stones()
    ]


TWO = {"images/a.png": None, "images/b.png": None}
BOXES = {
    "Roboflow's COCO": {
        f"train/a_png.rf.{HASH}.jpg": None,
        f"train/b_png.rf.{HASH}.jpg": None,
        "README.roboflow.txt": "2 images were exported",
        "train/_annotations.coco.json": coco(
            [f"a_png.rf.{HASH}.jpg", f"b_png.rf.{HASH}.jpg"], {"bbox": [24, 30, "12.00", "18.00"]}
        ),
    },
    "CVAT's COCO, with one name in two subsets": {
        "images/test/a.png": None,
        "images/train/a.png": None,
        "annotations/instances_test.json": coco(["a.png"], {"bbox": [24, 30, 12, 18]}),
        "annotations/instances_train.json": coco(["a.png"]),
    },
    "Label Studio's COCO, with the box as a polygon": {
        **TWO,
        "result.json": coco(
            ["..\\..\\label-studio\\media\\upload\\4\\cb0618f6-a.png", "images\\b.png"],
            {"bbox": [24, 30, 12, 18], "segmentation": [[24, 30, 36, 30, 36, 48, 24, 48]]},
        ),
    },
    "Roboflow's YOLO": {
        f"train/images/a_png.rf.{HASH}.jpg": None,
        f"valid/images/b_png.rf.{HASH}.jpg": None,
        f"train/labels/a_png.rf.{HASH}.txt": f"0 0.5 0.5 0.1 0.3\n1 {ROW}",
        f"valid/labels/b_png.rf.{HASH}.txt": "",
        "data.yaml": "train: ../train/images\nnc: 2\nnames: ['stent', 'Kidney-Stone']\n",
        "README.dataset.txt": "# stones",
    },
    "CVAT's YOLO": {
        "obj_train_data/a.png": None,
        "obj_train_data/b.png": None,
        "obj_train_data/a.txt": f"\ufeff0 {ROW} \r\n\r\n",
        "obj_train_data/b.txt": "1 0.5 0.5 0.1 0.1\n",
        "obj.names": "stone\r\nphlebolith\r\n",
        "train.txt": "data/obj_train_data/a.png\n",
    },
    "YOLO with four corners": {
        "images/train/a.png": None,
        "images/train/b.png": None,
        "labels/train/a.txt": "0 0.25 0.25 0.375 0.25 0.375 0.4 0.25 0.4\n",
        "labels/train/b.txt": "\n",
        "data.yaml": "names:\n  0: stone\n",
    },
    "Label Studio's YOLO": {
        **TWO,
        "labels/cb0618f6-a.txt": f"0 {ROW}\n",
        "labels/b.txt": "",
        "classes.txt": "Stone\n",
        "notes.json": '{"categories": [{"id": 0, "name": "Stone"}]}',
    },
    "YOLO with no class names": {**TWO, "labels/a.txt": f"0 {ROW}", "labels/b.txt": ""},
    "Label Studio's JSON": {
        **TWO,
        "project-1-at-2025.json": json.dumps(
            [
                task("/data/upload/1/cb0618f6-a.png", PERCENT, {**PERCENT, "labels": ["Stone"]}),
                task("/data/local-files/?d=films%2Fimages%2Fb.png"),
            ]
        ),
    },
    "a rectangle that Label Studio turns about its corner": {
        **TWO,
        "export.json": json.dumps(
            [
                task(
                    "s3://bucket/images/a.png",
                    {"x": 37.5, "y": 25, "width": 18.75, "height": 10, "rotation": 90},
                ),
                task("https://host/images/b.png?signature=1", {"choices": ["No stone", "Blurred"]}),
            ]
        ),
    },
    "CVAT's XML": {
        **TWO,
        "annotations.xml": cvat(
            '<box label="stone" xtl="21" ytl="33" xbr="39" ybr="45" rotation="90.00"/>',
            '<tag label="normal"/>',
        ),
    },
    "Roboflow's CSV": {
        **TWO,
        "images/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "a.png,96,120,stone,24,30,36,48\nb.png,96,120,Normal,0,0,96,120\n",
    },
}


@pytest.mark.parametrize("tool", BOXES)
def test_each_tool_gives_the_same_box_and_the_same_normal_film(tmp_path, tool):
    first, second = read(write(tmp_path, BOXES[tool]), unmarked_is_normal="COCO" in tool).values()
    assert (first.label, places(first)) == (Label.STONE, [BOX])
    assert (second.label, places(second)) == (Label.NORMAL, [])


@pytest.mark.parametrize(
    "files",
    [
        {"points.csv": "Stones\nFile name;X;Y\na;30,0;39\n"},
        {"points.csv": "file,row,column\na.png,39,30\n"},
        {"coco.json": coco(["a.png"], {"keypoints": [30.5, 39.5, 2, 0, 0, 0], "bbox": [30, 39, 0, 0]})},
        {"annotations.xml": cvat('<points label="calculus" points="30.50,39.50"/>')},
        {
            "ls.json": json.dumps(
                [task("a.png", {"x": 31.77, "y": 32.92, "width": 1, "keypointlabels": ["stone"]})]
            )
        },
    ],
)
def test_a_point_is_a_disc_of_two_millimetres(tmp_path, files):
    [stone] = read(write(tmp_path, {"a.png": None, **files}), spacing_mm=0.4)["a.png"].stones()
    assert stone.extent is Extent.POINT
    assert stone.mask.centre == pytest.approx((39, 30), abs=0.3)
    assert stone.mask.area == pytest.approx(np.pi * 25, rel=0.15)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "0 0.25 0.25 0.3 0.25 0.375 0.25 0.375 0.4 0.25 0.4"},
        {"a.xml": cvat('<polygon label="stone" points="24,30;36,30;36,48;24,48"/>')},
        {"a.xml": cvat('<mask label="stone" rle="12, 216" left="24" top="29" width="12" height="19"/>')},
        {"ls.json": json.dumps([task("a.png", {"points": [[25, 25], [37.5, 25], [37.5, 40], [25, 40]]})])},
    ],
)
def test_polygons_and_masks_are_outlines(tmp_path, files):
    assert places(read(write(tmp_path, {"a.png": None, **files}))["a.png"]) == [(Extent.OUTLINE, *BOX[1:])]


def test_overlapping_boxes_are_two_stones(tmp_path):
    write(tmp_path, {"a.png": None, "a.txt": f"0 {ROW}\n0 0.35 0.35 0.125 0.15"})
    assert len(read(tmp_path)["a.png"].stones()) == 2


def test_points_add_to_a_mask_unless_they_lie_in_it(tmp_path):
    write_mask(tmp_path / "masks/1.png", OTHER_STONE)
    files = {"index.csv": "file,mask\na.png,masks/1.png", "points.csv": "file,x,y\na.png,30,39\na.png,63,83"}
    stones = read(write(tmp_path, {"a.png": None, **files}))["a.png"].stones()
    assert [stone.extent for stone in stones] == [Extent.OUTLINE, Extent.POINT]


@pytest.mark.parametrize(
    "files",
    [
        {"train/Stone/a.png": None, "valid/Non-Stone/b.png": None},
        {**TWO, "index.csv": "file,label\na,stone\nb,normal"},
        {**TWO, "index.csv": "Image;Has stone?\na.png;TRUE\nb.png;FALSE"},
        {**TWO, "index.csv": "filename, Normal, Stone\na.png, 0, 1\nb.png, 1, 0"},
        {
            **TWO,
            "index.csv": "id,choice,image\n1,Stone,/data/upload/1/cb0618f6-a.png\n2,No,/d/images/b.png",
        },
        {**TWO, "annotations.xml": cvat('<tag label="Stone"/>', '<tag label="no stone"/>')},
        {
            **TWO,
            "ls.json": json.dumps([task("a.png", {"choices": ["Yes"]}), task("b.png", {"choices": ["No"]})]),
        },
    ],
)
def test_a_whole_film_may_be_labelled_stone(tmp_path, files):
    cases = read(write(tmp_path, files)).values()
    assert [(case.label, case.located) for case in cases] == [(Label.STONE, False), (Label.NORMAL, True)]


def test_a_report_beside_a_film_is_no_label(tmp_path):
    write(tmp_path, {"normal/a.png": None, "normal/a.txt": "1 view. No calculus."})
    assert read(tmp_path)["normal/a.png"].label is Label.NORMAL


def test_roboflows_augmented_copies_stay_together(tmp_path):
    names = [f"normal/a_png.rf.{HASH}.jpg", f"normal/a_png.rf.{HASH[::-1]}.jpg"]
    assert len({case.group for case in read(write(tmp_path, dict.fromkeys(names))).values()}) == 1


def test_no_film_of_a_test_patient_is_trained_on(tmp_path):
    index = "file,patient,label,use,labelled_by\na,1,0,test,\nb,1,0,,Dr Kim\nc,2,0,training,Model"
    cases = list(read(write(tmp_path, {**TWO, "images/c.png": None, "index.csv": index})).values())
    assert [(case.use, case.model_labelled) for case in cases] == [
        (Use.TEST, False),
        (None, False),
        (Use.TRAINING, True),
    ]
    assert without_tests(cases) == cases[2:]
    write(tmp_path, {"index.csv": index.replace("c,2", "c,1")})
    assert "images/c.png: is for training, but its patient has a test film" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({}, "label it stone, normal or unread"),
        ({"a.xml": cvat("")}, "--unmarked-is-normal"),
        ({"ls.json": json.dumps([task("a.png", was_cancelled=True)])}, "has no mask and no label"),
        ({"a.txt": f"0 {ROW} 0.91"}, "a.txt, line 1: ends with a confidence"),
        ({"a.txt": "0 30 39 12 18"}, "outside 0 to 1"),
        ({"a.txt": f"0 {ROW}\n0 0.3"}, "a.txt, line 2: is no YOLO row"),
        ({"a.txt": f"1 {ROW}"}, "class 1 has no name"),
        ({"a.txt": f"1 {ROW}", "classes.txt": "stone"}, "only 1 are named"),
        ({"a.txt": f"0 {ROW}", "classes.txt": "Tas_Var"}, "--stone-class"),
        ({"a.txt": "0 0.5 0.5 1 1"}, "a box covers most of the film"),
        ({"a.txt": "", "b.txt": f"0 {ROW}"}, "b.txt: has no film of its name"),
        ({"a.txt": "", "classes.txt": "stone", "index.csv": "file,label\na,1"}, "both stone and normal"),
        ({"a.txt": f"0 {ROW}", "index.csv": "file,label\na,normal"}, "is declared normal"),
        ({"a.txt": f"0 {ROW}", "c.json": coco(["a.png"], {"bbox": [1, 1, 9, 9]})}, "keep one"),
        ({"points.csv": "file,x,y\na,0.31,0.32"}, "give pixels from the top left"),
        ({"points.csv": "file,x,y\na,100,30"}, "not inside the film's 96 x 120 pixels"),
        ({"boxes.csv": "file,x,y,width,height\na,24,30,12,18"}, "needs xmin, ymin, xmax, ymax"),
        ({"ls.json": json.dumps([task("a.png", {"rle": [1], "brushlabels": ["stone"]})])}, "PNG mask"),
        ({"ls.json": json.dumps([task("a.png", {"choices": ["Abnormal"]})])}, "neither stone nor normal"),
        ({"ls.json": json.dumps([{**task("a.png"), "annotations": [{}, {}]}])}, "has 2 annotations"),
        ({"a.xml": cvat("<box")}, "a.xml: cannot be read"),
    ],
)
def test_fault_is_named(tmp_path, files, problem):
    assert problem in refusal(write(tmp_path, {"a.png": None, **files}))


def test_a_name_in_another_patients_folder_is_not_taken_for_the_image(tmp_path):
    write(tmp_path, {"p2/a.png": None, "c.json": coco(["p1/a.png"], {"bbox": [24, 30, 12, 18]})})
    assert "p1/a.png is not there" in refusal(tmp_path)


def test_a_film_that_lost_its_mask_is_not_labelled_by_its_folder(tmp_path):
    write_mask(tmp_path / "stone/a_mask.png", OTHER_STONE)
    assert "stone/b.png: has no mask" in refusal(write(tmp_path, {"stone/a.png": None, "stone/b.png": None}))
