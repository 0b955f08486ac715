import json

import numpy as np
import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import check_class_names, find_sets
from cascade_fusion_ros.tools.datasets.labels import MODEL_LABELLED
from cascade_fusion_ros.tools.datasets.pairs import load_pair

from support import find_pairs

PERSON = ("person", 80, 25, 120, 75)
YOLO = "{} 0.5 0.5 0.2 0.5\n"
BBGT = "% bbGt version=3\n{} 80 25 40 50 0 0 0 0 0 {} 0\n"
VOC = """<annotation><size><width>{width}</width><height>0</height></size><object><name> People </name>{extra}
<bndbox><xmin>80</xmin><ymin>25.0</ymin><xmax>120</xmax><ymax>75</ymax></bndbox></object></annotation>"""
KAIST_XML = """<annotation><object><name>{}</name><bndbox><x>80</x><y>25</y><w>40</w><h>50</h></bndbox></object>
</annotation>"""
BOX = '<box label="Person" xtl="80" ytl="25" xbr="120" ybr="75">{}</box>'


def cvat(shape, name="a.png", meta=""):
    image = f'<image id="0" name="{name}" width="200" height="100">{shape}</image>'
    return f"<annotations><meta>{meta}</meta>{image}</annotations>"


def coco(file_name="a.png", **changes):
    annotation = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [160, 50, 80, 100]} | changes
    image = {"id": 7, "file_name": file_name, "width": 400, "height": 200}
    categories = [{"id": 1, "name": "car"}, {"id": 3, "name": "Pedestrian"}]
    return json.dumps({"images": [image], "categories": categories, "annotations": [annotation]})


def make_set(root, files):
    for camera, level in (("visible", 40), ("thermal", 90)):
        write_image(root / camera / "a.png", np.full((100, 200), level, np.uint8))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def load(root, files, calibration=None):
    (pair,) = find_pairs(make_set(root, files), "test")
    return load_pair(pair, calibration)


def rounded(boxes):
    return [(box.name, *(round(x, 3) for x in box[1:5])) for box in boxes]


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": YOLO.format(0)},
        {"labels/a.txt": "\ufeff\r\n0\t.5  0.5 2e-1 0.5 \r\n\r\n"},
        {"labels/a.txt": "0.0;0.5;0.5;0.2;0.5\r;;;;\r"},
        {"labels/a.txt": "0 0.4 0.5 0.5 0.25 0.6 0.3 0.5 0.75"},
        {"labels/a.txt": YOLO.format(1), "labels/Classes.TXT": "Car\r\nPedestrian\r\n"},
        {"labels/a.txt": YOLO.format(1), "data.yaml": "nc: 2\nnames: ['bicycle', 'people']"},
        {"labels/a.txt": YOLO.format(5), "Rig.YML": "\ufeffnames:\r\n  0: car\r\n  5: Person\r\n", "x.yaml": "{"},
        {"labels/a.txt": YOLO.format(1), "../set.yaml": "path: ../datasets/set\nnames: [car, person]"},
        {"labels/a.txt": YOLO.format(0), "../other.yaml": "path: other\nnames: [car, person]"},
        {"job/obj_train_data/a.txt": YOLO.format(1), "job/obj.names": "car\nperson\n"},
        {"labels/a.XML": VOC.format(width=200, extra="<difficult>0</difficult>")},
        {"labels/a.xml": VOC.format(width=100, extra="").replace(">80<", ">40<").replace(">120<", ">60<")},
        {"visible/a.xml": VOC.format(width=200, extra="").replace("object", "Object")},
        {"annotations/a.txt": BBGT.format("person", 0)},
        {"annotations/a.xml": KAIST_XML.format("person")},
        {"annotations/instances_default.json": "\ufeff" + coco()},
        {"visible/_annotations.coco.json": coco(iscrowd=0)},
        {"mine.json": coco("C:\\upload\\monday\\a.jpg"), "notes.json": "{"},
        {"annotations.xml": cvat(BOX.format('<attribute name="ignore">false</attribute>') + '<tag label="night"/>')},
        {"task_3/annotations.xml": cvat('<polygon label="person" points="80,50;100,25;120,75"/>', "images/a.png")},
        {"annotations.xml": cvat('<ellipse label="person" cx="100" cy="50" rx="25" ry="20" rotation="90"/>')},
        {"annotations.xml": cvat('<mask label="person" rle="0, 2000" left="80" top="25" width="40" height="50"/>')},
    ],
)
def test_labels_as_people_export_them(tmp_path, files):
    pair = load(tmp_path / "set", files)
    assert (rounded(pair.boxes), pair.ignored) == ([PERSON], [])


def test_a_bicycle_is_not_a_person(tmp_path):
    pair = load(tmp_path, {"labels/a.txt": YOLO.format(0), "data.yaml": "names: [bicycle, car, person]"})
    assert [box.name for box in pair.boxes] == ["bicycle"]


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": BBGT.format("person", 1)},
        *({"labels/a.txt": BBGT.format(name, 0)} for name in ("people", "person?", "cyclist")),
        {"labels/a.xml": KAIST_XML.format("people")},
        {"labels/a.txt": YOLO.format(1), "classes.txt": "person\npeople"},
        {"labels/a.xml": VOC.format(width=200, extra="<difficult>1</difficult>")},
        {"coco.json": coco(iscrowd=1)},
        {"coco.json": coco(ignore=1)},
        {"coco.json": coco(attributes={"ignore": True})},
        {"annotations.xml": cvat(BOX.format('<attribute name="iscrowd">true</attribute>'))},
    ],
)
def test_crowds_and_doubtful_people_are_set_apart(tmp_path, files):
    pair = load(tmp_path, files)
    assert (pair.boxes, rounded(pair.ignored)) == ([], [PERSON])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        *(
            ({"labels/a.txt": f"\n{line}\n"}, r"a\.txt: line 2")
            for line in ("0 100 50 40 50", "0 0,1 0,1 0,1 0,1", "0 0.5 0.5 0.2", "0 nan .5 .2 .5", "-1 .5 .5 .2 .5")
        ),
        ({"labels/a.txt": YOLO.format(2), "data.yaml": "names: [a, b]"}, "no number 2"),
        ({"labels/a.txt": YOLO.format(0), "classes.txt": ""}, "list of classes has no number 0"),
        ({"labels/a.txt": "", "data.yaml": "nc: 2"}, "needs 'names'"),
        ({"labels/a.txt": "", "data.yaml": "names: [a]\nkpt_shape: [17, 2]"}, "pose"),
        ({"labels/a.txt": "", "data.yaml": "names: [a]", "classes.txt": "b"}, "different classes"),
        ({"labels/a.txt": "% bbGt version=3\nperson 1 2"}, "line 2"),
        ({"labels/a.xml": "<annotation><object><name>a</name></object></annotation>"}, "object 1: 'xmin' is missing"),
        ({"labels/a.txt": "", "labels/a.xml": ""}, "label the same image"),
        ({"annotations.json": coco()[:-9]}, "annotations.json"),
        ({"coco.json": coco(category_id=9)}, "annotation 1: '9' is missing or unknown"),
        ({"coco.json": coco(bbox=None)}, "annotation 1"),
        ({"coco.json": coco(bbox=[1, 1, -5, 5])}, "not negative"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
    ],
)
def test_bad_labels_name_their_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, files)


def test_corrected_labels_replace_the_models(tmp_path, caplog):
    guess = cvat(BOX.format("") * 2, meta=f"<source>{MODEL_LABELLED}</source>")
    assert len(load(tmp_path, {"annotations.xml": guess}).boxes) == 2
    assert "model-labelled" in caplog.text
    caplog.clear()
    assert load(tmp_path, {"Annotations/a.xml": "<annotation/>"}).boxes == []
    assert not caplog.text


CVAT_EXPORTS = {
    "CVAT for images": {"task/annotations.xml": cvat(BOX.format("")), "task/images/default/a.png": ""},
    "YOLO": {
        "obj.names": "car\nperson\n",
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "train.txt": "data/obj_train_data/a.png\n",
        "obj_train_data/a.txt": YOLO.format(1),
        "obj_train_data/a.png": "",
    },
    "Ultralytics YOLO": {
        "data.yaml": "names:\n  0: car\n  1: person\npath: .\ntrain: train.txt\n",
        "train.txt": "data/images/train/a.png\n",
        "labels/train/a.txt": YOLO.format(1),
    },
    "COCO": {"annotations/instances_Train.json": coco(), "images/Train/a.png": ""},
    "Pascal VOC": {
        "Annotations/a.xml": VOC.format(width=200, extra=""),
        "ImageSets/Main/default.txt": "a\n",
        "labelmap.txt": "person:0,0,0::\n",
        "JPEGImages/a.png": "",
    },
}


@pytest.mark.parametrize("folder", ["", "unpacked/"])
@pytest.mark.parametrize("export", CVAT_EXPORTS)
def test_each_export_from_cvat_replaces_the_labels_of_an_extracted_set(tmp_path, export, folder):
    guess = cvat(BOX.format("") * 2, meta=f"<source>{MODEL_LABELLED}</source>")
    files = {folder + name: text for name, text in CVAT_EXPORTS[export].items()}
    (pair,) = find_pairs(make_set(tmp_path, {"annotations.xml": guess, "images/a.png": ""} | files), "train")
    assert rounded(load_pair(pair).boxes) == [PERSON]


def test_one_file_for_many_images_is_read_once(tmp_path):
    (pair,) = find_pairs(make_set(tmp_path, {"coco.json": coco()}))
    pair.labels.unlink()
    assert rounded(load_pair(pair).boxes) == [PERSON]


def test_boxes_drawn_on_thermal_follow_the_calibration(tmp_path):
    sizes = "visible_size: [200, 100]\nthermal_size: [200, 100]"
    (tmp_path / "rig.yaml").write_text(f"format_version: 1\nhomography: [1, 0, 30, 0, 1, -5, 0, 0, 1]\n{sizes}")
    shift = Calibration.load(tmp_path / "rig.yaml")
    assert rounded(load(tmp_path, {"thermal/labels/a.txt": YOLO.format(0)}, shift).boxes) == [
        ("person", 110, 20, 150, 70)
    ]
    assert rounded(load(tmp_path, {"visible/labels/a.txt": YOLO.format(0)}, shift).boxes) == [PERSON]


@pytest.mark.parametrize(("colour", "camera"), [((9, 9, 9), "thermal"), ((9, 9, 90), "visible")])
def test_a_set_that_names_no_camera_is_told_by_its_colour(tmp_path, caplog, colour, camera):
    root = tmp_path / "export"
    write_image(root / "images/a.png", np.full((100, 200, 3), colour, np.uint8))
    (root / "annotations.xml").write_text(cvat(BOX.format("")))
    ((sample,),) = find_sets(root, single=True)
    assert getattr(sample, camera) == root / "images/a.png"
    assert f"taken as {camera}" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco("images/1/3f2c9b1e-a.png")},
        {"annotations.xml": cvat(BOX.format(""), "a_fused.png")},
        {"visible/3f2c9b1e-a.txt": YOLO.format(0), "visible/notes on a.txt": "dark"},
    ],
)
def test_decorated_names_in_every_format(tmp_path, files):
    assert rounded(load(tmp_path, files).boxes) == [PERSON]


def test_corrections_that_match_no_image_do_not_leave_the_models_labels_in_use(tmp_path):
    guess = cvat(BOX.format(""), meta=f"<source>{MODEL_LABELLED}</source>")
    with pytest.raises(InputError, match="match no image"):
        load(tmp_path, {"annotations.xml": guess, "task/annotations.xml": cvat("", "frame_000000")})


def test_a_correction_leaves_the_models_labels_of_an_added_bag(tmp_path):
    guess = cvat(BOX.format(""), meta=f"<source>{MODEL_LABELLED}</source>")
    make_set(tmp_path / "added-1", {"annotations.xml": guess})
    make_set(tmp_path, {"annotations.xml": guess, "task/annotations.xml": cvat("")})
    assert [len(load_pair(pair).boxes) for pair in find_pairs(tmp_path)] == [0, 1]


def test_one_class_number_beyond_the_default_ones_ends_the_guess_for_the_whole_set(tmp_path, caplog):
    files = {"labels/test/a.txt": YOLO.format(0) + YOLO.format(2), "labels/train/b.txt": YOLO.format(5)}
    pairs = find_pairs(make_set(tmp_path, files | {"visible/b.png": "", "thermal/b.png": ""}), "test")
    assert [box.name for box in load_pair(pairs[0]).boxes] == ["person", "2"]
    assert "classes.txt" in caplog.text
    check_class_names(pairs, ["Pedestrian"])
    with pytest.raises(InputError, match=r"which number is car.*classes\.txt"):
        check_class_names(pairs, ["person", "car"])
    pairs = find_pairs(make_set(tmp_path, {"classes.txt": "people\ncar\nbus\nlamp\nmotorcycle\ntruck"}), "test")
    check_class_names(pairs, ["car"])
    assert [box.name for box in load_pair(pairs[0]).boxes] == ["person", "bus"]
