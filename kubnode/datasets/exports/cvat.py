"""CVAT's XML for images: boxes, ellipses, points, polygons, masks and tags."""

from pathlib import Path
from xml.etree import ElementTree

from kubnode.datasets.case import Extent, Label
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.exports.annotation import Annotation, Region, Runs, box, ellipse, label_of, turned
from kubnode.datasets.options import StoneClasses


def read_cvat(path: Path, stone_classes: StoneClasses) -> list[Annotation]:
    """Other XML files give none."""
    with reading(path):
        with path.open("rb") as file:
            if b"<annotations>" not in file.read(4096):
                return []
        root = ElementTree.parse(path).getroot()
        if root.find("track") is not None:
            raise DatasetError.at(path, 'holds tracks; export it as "CVAT for images"')
        return [_annotation(path, image, stone_classes) for image in root.findall("image")]


def _annotation(path: Path, image: ElementTree.Element, stone_classes: StoneClasses) -> Annotation:
    name, drawn = image.attrib["name"], [each for each in image if each.tag != "tag"]
    with reading(where := f"{path}, {name}"):
        stones = [each for each in drawn if stone_classes.is_stone(each.get("label", ""), path)]
        regions = tuple(region for each in stones for region in _regions(each, where))
        label = label_of((tag.get("label", "") for tag in image.findall("tag")), where, stone_classes)
        size = int(image.attrib["height"]), int(image.attrib["width"])
    return Annotation(path, name, regions, label or (Label.NORMAL if drawn and not stones else None), size)


def _regions(drawn: ElementTree.Element, where: str) -> list[Region | Runs]:
    def numbers(*names: str) -> list[float]:
        return [float(drawn.attrib[name]) for name in names]

    if drawn.tag in ("points", "polygon"):
        points = [list(map(float, each.split(","))) for each in drawn.attrib["points"].split(";")]
        if drawn.tag == "polygon":
            return [Region.of(Extent.OUTLINE, points)]
        return [Region.of(Extent.POINT, point) for point in points]
    if drawn.tag == "mask":
        top, left, rows, columns = map(int, numbers("top", "left", "height", "width"))
        return [Runs(tuple(map(int, drawn.attrib["rle"].split(","))), (rows, columns), False, (top, left))]
    if drawn.tag == "box":
        corners = box(*numbers("xtl", "ytl", "xbr", "ybr"))
    elif drawn.tag == "ellipse":
        corners = ellipse(numbers("cx", "cy"), numbers("rx", "ry"))
    else:
        raise DatasetError.at(where, f"a stone is a {drawn.tag}; draw a box, a point, a polygon or a mask")
    return [Region.of(Extent.BOX, turned(corners, float(drawn.get("rotation", 0)), corners.mean(axis=0)))]
