import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.datasets.folders import PairFiles, find_pairs, find_sets, match_folders


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_folders_as_people_keep_them(tmp_path, caplog):
    touch(tmp_path, "RGB/f10.JPG", "RGB/F2.png", "RGB/only.png", "RGB/notes.txt", "RGB/Thumbs.db", "RGB/._F2.png")
    touch(tmp_path, "Lwir/f10.tiff", "Lwir/f2.PNG", "Labels/F10.TXT", "Labels/gone.txt", "Labels/classes.txt")
    assert [(pair.name, bool(pair.labels)) for pair in find_pairs(tmp_path)] == [("F2", False), ("f10", True)]
    assert [name for name in ("only.png", "notes.txt", "gone.txt", "Thumbs", "classes") if name in caplog.text] == [
        "only.png",
        "notes.txt",
        "gone.txt",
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
        (["vi/a.png", "rgb/a.png", "ir/a.png"], "same part"),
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
        ("images_{camera}_{split}/data/0.jpg", "Annotations/{split}/0.xml"),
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
        tmp_path / "thermal-dogs",
        *(f"train/{x}_jpg.rf.{n}.{y}" for x, y in (("images/b", "jpg"), ("labels/b", "txt")) for n in "12"),
    )
    (samples,) = find_sets(tmp_path / "thermal-dogs", "train", single=True)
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
    assert (
        labelled(tmp_path, "test") == labelled(tmp_path / "images/set09", "test") == [*map(labels.format, frames[2:])]
    )
    assert len(set(names(tmp_path, None))) == 4
    touch(tmp_path, "imageSets/test-all-01.txt")
    (tmp_path / "imageSets/test-all-20.txt").write_text(f"{frames[3]}\r\n")
    assert labelled(tmp_path, "test") == [labels.format(frames[3])]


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
    root = tmp_path / "rgb-rig"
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
