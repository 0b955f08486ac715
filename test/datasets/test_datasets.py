import json

import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.folders import PairFiles, find_frames, find_sets, match_folders

from support import find_pairs


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_folders_as_people_keep_them(tmp_path, caplog):
    touch(tmp_path, "RGB/f10.JPG", "RGB/F2.png", "RGB/only.png", "RGB/notes.txt", "RGB/Thumbs.db", "RGB/._F2.png")
    touch(tmp_path, "Lwir/f10.tiff", "Lwir/f2.PNG", "Labels/F10.TXT", "Labels/gone.txt", "Labels/classes.txt")
    touch(tmp_path, "Labels/f2.txt", "Labels/only.txt", "yolo/f10.xml")
    assert [(pair.name, pair.labels.name) for pair in find_pairs(tmp_path)] == [("F2", "f2.txt"), ("f10", "F10.TXT")]
    assert [
        name for name in ("only.png", "notes.txt", "gone.txt", "f10.xml", "Thumbs", "classes") if name in caplog.text
    ] == [
        "only.png",
        "notes.txt",
        "gone.txt",
        "f10.xml",
    ]


@pytest.mark.parametrize(
    "layout", ["{camera}/{split}/{split}.jpg", "{split}/{camera}/{split}.png"], ids=["llvip", "msrs"]
)
def test_published_layouts_keep_their_splits_apart(tmp_path, layout):
    touch(
        tmp_path,
        *(layout.format(camera=camera, split=split) for camera in ("vi", "infrared") for split in ("train", "test")),
    )
    touch(tmp_path, "Annotations/train.xml", "Annotations/test.xml", "detection/vi/x.png", "detection/ir/x.png")
    for split in ("train", "test"):
        (pair,) = find_pairs(tmp_path, split)
        assert (pair.name, pair.labels.stem) == (split, split)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["vi/a.png", "vi/a.jpg", "ir/a.png"], "same stem"),
        (["vi/a.png", "rgb/a.png", "ir/a.png"], "same camera and split"),
        (["vi/a.png", "ir/b.png"], "partner"),
        (["test/vi/a.png", "test/ir/a.png"], "no train split"),
        (["photos/a.png"], "holds no pairs"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, names, cause):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=cause):
        find_pairs(tmp_path, "train")


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("{camera}/images/{split}/0.jpg", "{camera}/labels/{split}/0.txt"),
        ("images/{camera}/{split}/0.jpg", "labels/{camera}/{split}/0.txt"),
        ("images/{split}/{camera}/0.jpg", "labels/{split}/0.txt"),
        ("{split}/{camera}/images/0.jpg", "{split}/labels/0.txt"),
        ("{camera}/{split}/images/0_jpg.rf.{hash}.jpg", "{camera}/{split}/labels/0_jpg.rf.{hash}.txt"),
        ("{camera}/{split}/0_png.rf.{hash}.jpg", "{camera}/{split}/0_png.rf.{hash}.xml"),
        ("{split}/JPEGImages/0_{camera}.jpg", "{split}/Annotations/0_{camera}.xml"),
        ("thermal/{split}/{camera}/0.jpg", "thermal/{split}/labels/0.txt"),
    ],
)
def test_folders_may_come_in_any_order_and_splits_may_number_alike(tmp_path, image, label):
    def name(pattern, camera, split):
        return pattern.format(camera=camera, split=split, hash=camera + split)

    splits = ("train", "valid")
    touch(tmp_path, *(name(image, camera, split) for camera in ("rgb", "ir") for split in splits))
    touch(tmp_path, *(name(label, "rgb", split) for split in splits))
    for wanted, split in zip(("train", "test"), splits, strict=True):
        (pair,) = find_pairs(tmp_path, wanted)
        expected = name(image, "rgb", split), name(image, "ir", split), name(label, "rgb", split)
        assert (pair.visible, pair.thermal, pair.labels) == tuple(tmp_path / x for x in expected)


def names(root, split):
    return [sample.name for samples in find_sets(root, split, single=True) for sample in samples]


def test_roboflow_may_deal_the_cameras_into_different_splits(tmp_path, caplog):
    touch(
        tmp_path, "rgb/train/images/a_jpg.rf.1.jpg", "ir/valid/images/a_png.rf.2.jpg", "ir/train/images/b_png.rf.5.jpg"
    )
    touch(tmp_path, "rgb/train/images/b_jpg.rf.3.jpg", "rgb/train/images/b_jpg.rf.4.jpg")
    assert names(tmp_path, "train") == ["a_jpg.rf.1"]
    assert "without augmentation" in caplog.text


def test_each_augmented_copy_has_its_own_labels(tmp_path):
    touch(
        tmp_path / "thermal",
        *(f"train/{x}_jpg.rf.{n}.{y}" for x, y in (("images/b", "jpg"), ("labels/b", "txt")) for n in "12"),
    )
    (samples,) = find_sets(tmp_path / "thermal", "train", single=True)
    assert [(x.visible, x.thermal.stem, x.labels.stem) for x in samples] == [
        (None, f"b_jpg.rf.{n}", f"b_jpg.rf.{n}") for n in "12"
    ]


@pytest.mark.parametrize("labels", ["annotations/{}.txt", "annotations-xml-new-sanitized/{}.xml"])
def test_kaist(tmp_path, labels):
    frames = [f"set{number}/V000/I0000{frame}" for number in ("00", "09") for frame in "01"]
    touch(tmp_path, *(f"images/{x[:10]}/{camera}/{x[11:]}.jpg" for x in frames for camera in ("visible", "lwir")))
    touch(tmp_path, *map(labels.format, frames))

    def labelled(root, split):
        return [pair.labels.relative_to(tmp_path).as_posix() for pair in find_pairs(root, split)]

    assert labelled(tmp_path, "train") == [*map(labels.format, frames[:2])]
    assert labelled(tmp_path, "test") == [*map(labels.format, frames[2:])]
    assert len(set(names(tmp_path, None))) == 4
    touch(tmp_path, "imageSets/test-all-01.txt")
    (tmp_path / "imageSets/test-all-20.txt").write_text(f"{frames[3]}\r\n")
    assert labelled(tmp_path, "test") == [labels.format(frames[3])]
    assert labelled(tmp_path, "train") == [*map(labels.format, frames[:2])]


@pytest.mark.parametrize("folders", [("visible_images", "thermal_images"), ("rgb_train", "ir_train"), ("a", "b")])
def test_any_other_layout_is_refused_with_the_list(tmp_path, folders):
    touch(tmp_path, *(f"{folder}/1.png" for folder in folders), "labels/1.txt")
    for find in (find_sets, find_frames):
        with pytest.raises(InputError, match=r"(?s)no images in a known layout.*Ultralytics.*KAIST.*FLIR ADAS v2"):
            find(tmp_path)


@pytest.mark.parametrize("folders", [("JPEGImages", "JPEGImages"), ("visible", "thermal")])
def test_aligned_flir(tmp_path, folders):
    for number, split in enumerate(("train", "validation")):
        stem = f"FLIR_0000{number}"
        touch(tmp_path, f"{folders[0]}/{stem}_RGB.jpg", f"{folders[1]}/{stem}_PreviewData.jpeg")
        touch(tmp_path, f"Annotations/{stem}_PreviewData.xml", f"AnnotatedImages/{stem}_RGB.jpg")
        (tmp_path / f"align_{split}.txt").write_text(f"{stem}_PreviewData\n")
    (pair,) = find_pairs(tmp_path, "test")
    assert [x.name for x in (pair.visible, pair.thermal, pair.labels)] == [
        f"FLIR_00001_{ending}" for ending in ("RGB.jpg", "PreviewData.jpeg", "PreviewData.xml")
    ]
    assert match_folders(*(tmp_path / folder for folder in folders)) == find_pairs(tmp_path)


@pytest.mark.parametrize(
    "entries",
    [
        "path: /home/me/datasets/rig\ntrain: images/monday\nval: [images/friday]\ntest:",
        "train: ../images/monday\nval: 'C:\\rig\\images\\friday'\ntest: ../test/images",
        "path: .\ntrain: first.txt\nval: second.txt",
    ],
)
def test_a_data_yaml_gives_the_splits_and_a_missing_label_means_nobody(tmp_path, entries):
    root = tmp_path / "rgb"
    touch(
        root,
        "images/monday/a.jpg",
        "images/monday/b.jpg",
        "images/friday/c.jpg",
        "labels/monday/a.txt",
        "labels/friday/c.txt",
    )
    (root / "first.txt").write_text("./images/monday/a.jpg\n/mnt/rig/images/monday/b.jpg\n")
    (root / "second.txt").write_text("data/images/friday/c.jpg\n\n")
    (root / "rig.yaml").write_text(f"{entries}\nnames: [person]")
    for given in (root, root / "rig.yaml"):
        assert (names(given, "train"), names(given, "test")) == (["a", "b"], ["c"])
        assert all(sample.labels for sample in find_sets(given, "train", single=True)[0])


def test_a_test_split_without_labels_gives_way_to_validation(tmp_path):
    touch(tmp_path, "rgb/val/a.jpg", "rgb/test/b.jpg", "labels/val/a.txt")
    assert names(tmp_path, "test") == ["a"]
    touch(tmp_path, "labels/test/b.txt")
    assert (names(tmp_path, "test"), names(tmp_path, "val")) == (["b"], ["a"])


def test_an_image_is_never_paired_with_itself(tmp_path):
    touch(tmp_path, "visible/a.png")
    (tmp_path / "thermal").symlink_to("visible")
    (tmp_path / "visible/up").symlink_to("..")
    visible, thermal = tmp_path / "visible", tmp_path / "thermal"
    for attempt in (
        lambda: find_pairs(tmp_path),
        lambda: match_folders(visible, visible),
        lambda: match_folders(visible, thermal),
        lambda: PairFiles("a", visible / "a.png", visible / "a.png"),
    ):
        with pytest.raises(InputError, match="both cameras"):
            attempt()


def test_images_beside_one_camera_are_not_taken_for_the_other(tmp_path, caplog):
    touch(tmp_path, "images/a.png", "thermal/a.png")
    assert find_sets(tmp_path, single=True)[0][0].visible is None
    assert "name it 'visible' or 'thermal'" in caplog.text


def test_flirs_second_set_is_read_as_sets_of_one_camera(tmp_path):
    for camera in ("rgb", "thermal"):
        for folder in (f"images_{camera}_train", f"images_{camera}_val", f"video_{camera}_test"):
            stem = f"video-{folder.replace('_', '')}-frame-000001-x"
            touch(tmp_path / folder, f"data/{stem}.jpg", f"analyticsData/{stem}.tiff", "index.json")
            images = [{"id": 0, "file_name": f"data/{stem}.jpg"}]
            (tmp_path / folder / "coco.json").write_text(
                json.dumps({"images": images, "categories": [], "annotations": []})
            )
    touch(tmp_path, "rgb_to_thermal_vid_map.json")
    for split, folder in (("train", "images_{}_train"), ("val", "images_{}_val"), ("test", "video_{}_test")):
        (visible,), (thermal,) = sorted(find_sets(tmp_path, split, single=True), key=lambda x: x[0].visible is None)
        assert visible.visible.parent.parent == visible.labels.parent == tmp_path / folder.format("rgb")
        assert thermal.thermal.parent.parent == thermal.labels.parent == tmp_path / folder.format("thermal")
    assert find_sets(tmp_path / "images_thermal_val", single=True)[0][0].thermal.suffix == ".jpg"


def labelled(root):
    return {pair.visible.relative_to(root / "vi").as_posix(): pair.labels.name for pair in find_pairs(root)}


@pytest.mark.parametrize(
    "label",
    [
        "3f2c9b1e-caf\u00e9_1.txt",
        "3f2c9b1e__caf%C3%A9%201.txt",
        "cafe\u0301 1.png.txt",
        "caf\u00e9-1_png.rf.9a.txt",
        "ds0_Caf\u00e9 1_gt.xml",
        "caf\u00e9 1 (2).txt",
    ],
)
def test_a_decorated_name_finds_its_image(tmp_path, label):
    touch(tmp_path, *(f"{x}/{stem}.png" for x in ("vi", "ir") for stem in ("caf\u00e9 1", "1", "caf\u00e9 11")))
    touch(tmp_path, f"export/labels/{label}", "export/labels/77-caf\u00e9_11.txt", "export/labels/1.txt")
    assert labelled(tmp_path) == {"1.png": "1.txt", "caf\u00e9 1.png": label, "caf\u00e9 11.png": "77-caf\u00e9_11.txt"}


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (["1", "2"], ["frame_000007"], "match no image"),
        (["1", "2"], ["1", "two"], r"two\.txt, while .*2\.png has none"),
        (["a", "a_1"], ["a_1", "a_2"], "match no image"),
        (["day/1"], ["night/1"], "match no image"),
        (["1", "2"], ["1_2"], "may be of"),
        (["day/1", "night/1"], ["1"], "may be of"),
        (["1"], ["aa-1", "bb-1"], "label the same image"),
    ],
)
def test_labels_that_may_be_lost_or_misplaced_are_an_error_but_stop_no_replay(tmp_path, images, labels, cause):
    touch(tmp_path, *(f"{x}/{stem}.png" for x in ("vi", "ir") for stem in images), *(f"labels/{x}.txt" for x in labels))
    with pytest.raises(InputError, match=cause):
        find_pairs(tmp_path)
    assert len(find_frames(tmp_path)[0]) == len(images)


def test_labels_never_cross_into_the_next_set_or_split(tmp_path):
    touch(tmp_path, "a/ir/1.png", "a/labels/1.txt", "a/labels/2.txt", "b/ir/val/2.png", "b/labels/train/2.txt")
    assert [bool(samples[0].labels) for samples in find_sets(tmp_path, single=True)] == [True, False]
