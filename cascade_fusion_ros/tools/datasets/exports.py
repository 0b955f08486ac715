"""Exports that label many images in one file: COCO JSON, and CVAT's XML for images."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from cascade_fusion_ros.tools.datasets import labels
from cascade_fusion_ros.tools.datasets.labels import Annotation, Annotations, drawn_size, from_xywh, in_part, is_set

log = logging.getLogger(__name__)

_MAX_MIB = 512
_HEAD_BYTES = 4096
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


class Export(NamedTuple):
    images: list[tuple[str, Annotations]]  # by the path that the file gives
    model_labelled: bool = False


def read_export(path: Path) -> Export | None:
    """None if the file is not such an export."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".xml"):
        return None
    with labels.reading(path, _MAX_MIB):
        if suffix == ".json":
            return _read_coco(path)
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).replace(b"\0", b"").lower()
        return _read_cvat(path) if b"<annotations" in head or path.stem.lower() == "annotations" else None


def _read_coco(path: Path) -> Export | None:
    if path.name.startswith(_OTHER_COCO_TASKS):
        return None
    data = path.read_bytes()
    named_as_labels = re.search(r"(?i)(\b|_)(labels?|annotations?|coco|instances)(\b|_)", path.stem)
    content = json.loads(data) if named_as_labels or b'"images"' in data else None
    if not (isinstance(content, dict) and isinstance(content.get("annotations"), list)):
        if named_as_labels:
            log.warning("ignoring %s: it is not COCO JSON, which has 'images', 'annotations' and 'categories'", path)
        return None
    with in_part("its categories"):
        names = {str(x["id"]): x["name"].strip().lower() for x in content["categories"]}
        # Roboflow adds a parent of all classes, named after the project.
        parents = {
            str(x.get("supercategory")).lower() for x in content["categories"] if x.get("supercategory") != x["name"]
        }
        classes = set(names.values()) - parents
    with in_part("its images"):
        objects: dict[str, list[Annotation]] = {str(image["id"]): [] for image in content["images"]}
        if len(objects) < len(content["images"]):
            raise ValueError("two have the same id")
        images = []
        for image in content["images"]:
            name = str(image.get("im_name") or image["file_name"])  # the first is KAIST's
            size = drawn_size(image.get("width"), image.get("height"))
            images.append((name, Annotations(objects[str(image["id"])], size)))
    for number, item in enumerate(content["annotations"], 1):
        with in_part(f"annotation {number}"):
            objects[str(item["image_id"])].append(_coco_object(item, names[str(item["category_id"])], classes))
    return Export(images)


def _coco_object(item: dict[str, Any], name: str, classes: set[str]) -> Annotation:
    attributes = item.get("attributes")
    flags = (attributes if isinstance(attributes, dict) else {}), item
    ignored = any(is_set(source[flag]) for source in flags for flag in labels.IGNORE_FLAGS if flag in source)
    corners = _rotated(from_xywh(item["bbox"]), float(flags[0].get("rotation", 0)))
    return labels.make_object(name, corners, classes, ignored=ignored)


def _rotated(corners: list[float], degrees: float) -> list[float]:
    """The upright box around one that CVAT has rotated about its centre."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = cos * (right - left) + sin * (bottom - top), sin * (right - left) + cos * (bottom - top)
    return from_xywh([(left + right - width) / 2, (top + bottom - height) / 2, width, height])


def _cvat_corners(shape: ElementTree.Element) -> list[float] | None:
    values = shape.attrib
    if shape.tag == "box":
        return [float(values[key]) for key in ("xtl", "ytl", "xbr", "ybr")]
    if shape.tag == "polygon":
        points = [float(value) for point in values["points"].split(";") for value in point.split(",")]
        return labels.bounding_box(points[::2], points[1::2])
    if shape.tag == "ellipse":
        x, y, rx, ry = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
        return [x - rx, y - ry, x + rx, y + ry]
    return from_xywh(values[key] for key in ("left", "top", "width", "height")) if shape.tag == "mask" else None


def _read_cvat(path: Path) -> Export:
    root = ElementTree.parse(path).getroot()
    if root.tag != "annotations":
        raise ValueError(f"its root is <{root.tag}>, not CVAT's <annotations>")
    if root.find("track") is not None:
        raise ValueError("it holds tracks; export it as 'CVAT for images' instead")
    classes = {(name.text or "").strip().lower() for name in root.iterfind("meta//label/name")}
    images = []
    for number, image in enumerate(root.iterfind("image"), 1):
        with in_part(f"image {image.get('name', number)}"):
            objects = []
            for shape in image:
                if corners := _cvat_corners(shape):
                    flags = {x.get("name", "").lower() for x in shape.iterfind("attribute") if is_set(x.text)}
                    corners = _rotated(corners, float(shape.get("rotation", 0)))
                    ignored = not flags.isdisjoint(labels.IGNORE_FLAGS)
                    objects.append(labels.make_object(shape.attrib["label"], corners, classes, ignored=ignored))
            size = drawn_size(image.get("width"), image.get("height"))
            images.append((image.attrib["name"], Annotations(objects, size)))
    return Export(images, root.findtext("meta/source") == labels.MODEL_LABELLED)
