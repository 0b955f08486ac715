import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.drive_labels import TruePosition, read_drive_labels
from cascade_fusion_ros.tools.datasets.kitti import read_kitti_drives
from cascade_fusion_ros.tools.datasets.positions import read_positions

MOT = "1,7,10.5,20,8,30,1,1,1\n3,7,12,20,8,30,1,1,1\n"


def saved(folder, text, name="gt.txt"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def kitti_line(frame, number, kind, truncation=0, occlusion=0):
    return f"{frame} {number} {kind} {truncation} {occlusion} 0 10 20 30 80 1.8 0.6 0.6 2 1.65 12 0\n"


@pytest.mark.parametrize(
    "text",
    [
        MOT,
        "\ufeff" + MOT.replace("\n", "\r\n,,,\r\n"),
        MOT.replace(",", ";").replace(".", ","),
        MOT.replace(",", "\t"),
        MOT.replace(",", "  "),
        "# frame, id\n" + MOT.replace(",", ", "),
        MOT.replace(",1,1,1", ",1,-1,-1,-1"),
        MOT.replace(",1,1,1", ""),
        MOT.replace(",1,1,1", ",1,-4.15,7.3,0"),
        MOT.replace(",1,1,1", ",1.0,1.0,1.0"),
    ],
)
def test_mot_as_people_save_it(tmp_path, text):
    labels = read_drive_labels(saved(tmp_path, text))
    assert [labels.at(frame).people for frame in range(3)] == [
        [Box("person", 10.5, 20, 18.5, 50, id=7)],
        [],
        [Box("person", 12, 20, 20, 50, id=7)],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frame,id,x1,y1,x2,y2\n" + MOT, "no header"),
        ("0 0.5 0.5 0.1 0.2\n", "neither MOT's"),
        ("0" + MOT[1:], "counts frames from 1"),
        (MOT + MOT, "line 3: id 7 occurs twice"),
        (MOT + "4,7,1,2", "line 3: it ends after 4"),
        (MOT.replace("10.5", "nan"), "plain number"),
        (MOT + "#REF!,7,1,2,3,4", "line 3: value 1"),
        (MOT.replace("8,30", "-8,30"), "negative"),
        (MOT.encode("utf-16"), "not UTF-8"),
    ],
)
def test_labels_that_cannot_be_read_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_drive_labels(saved(tmp_path, text))


def test_mot_classes_are_the_benchmarks_or_those_that_cvat_lists(tmp_path):
    path = saved(tmp_path, "1,1,0,0,5,9,1,1,1\n1,2,0,0,5,9,0,1,1\n1,3,0,0,5,9,1,3,1\n1,4,0,0,5,9,0,2,1\n")
    assert [[box.id for box in boxes] for boxes in read_drive_labels(path).at(0)] == [[1], [2, 4], [], [3]]
    saved(tmp_path, "car\ncrowd\nPedestrian\n", "labels.txt")
    assert [[box.id for box in boxes] for boxes in read_drive_labels(path).at(0)] == [[3], [], [4], [1, 2]]


@pytest.mark.parametrize(
    ("classes", "names", "chosen", "people"),
    [
        (("0", "1"), "person\ncar", (), [0]),
        (("0", "1"), None, (), []),
        (("0", "1"), None, ("0",), [0]),
        (("1", "2"), "Human\ncar", ("human",), [0]),
        (("1", "2"), "person\nchild", ("Person", " child"), [0, 1]),
        (("1,0,0", "4,0,0"), None, (), [0]),
        (("Pedestrian", "car"), None, (), [0]),
    ],
)
def test_the_classes_that_count_as_people_can_be_chosen(tmp_path, classes, names, chosen, people):
    path = saved(tmp_path, "".join(f"1,{number},0,0,5,9,1,{name}\n" for number, name in enumerate(classes)))
    if names:
        saved(tmp_path, names, "labels.txt")
    labels = read_drive_labels(path, chosen)
    assert [box.id for box in labels.at(0).people] == people
    assert [counted for _, _, counted in labels.classes] == [number in people for number in range(2)]


def test_kitti_ignores_sitting_truncated_and_occluded_people(tmp_path):
    kinds = ("Pedestrian",), ("Pedestrian", 1), ("Pedestrian", 0, 3), ("Person",), ("Cyclist",), ("Car",), ("DontCare",)
    labels = read_drive_labels(saved(tmp_path, "".join(kitti_line(0, i, *kind) for i, kind in enumerate(kinds))))
    assert [[box.id for box in boxes] for boxes in labels.at(0)] == [[0], [1, 2, 3, 4], [6], []]
    assert [position[:4] for position in labels.positions] == [(0, number, 12, -2) for number in range(3)]


def test_kitti_positions_and_poses_are_in_the_base_frame_under_the_camera(tmp_path):
    saved(tmp_path, kitti_line(1, 0, "Pedestrian"), "labels/a.txt")
    saved(tmp_path, "0,10,20,30,80,0.9\n", "detections/a.txt")
    projection = "P2: 500 0 320 50 0 500 240 0 0 0 1 0\n"
    saved(tmp_path, projection, "calib/a.txt")
    with pytest.raises(InputError, match="S_rect_02"):
        read_kitti_drives(tmp_path)
    saved(tmp_path, projection + "S_rect_02: 640 480\n", "calib/a.txt")
    saved(tmp_path, "1 0 0 0 0 1 0 0 0 0 1 0\n", "poses/a.txt")
    with pytest.raises(InputError, match="1 poses for 2 frames"):
        read_kitti_drives(tmp_path)
    saved(tmp_path, "1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 0.5 0 1 0 0 0 0 1 3\n", "poses/a.txt")
    (drive,) = read_kitti_drives(tmp_path)
    assert drive.labels.positions[0][2:4] == pytest.approx((12, -2.1))
    assert drive.poses[1][:3] == pytest.approx(np.c_[np.eye(3), (3, -0.5, 0)])
    assert (drive.size, [len(boxes) for boxes in drive.boxes]) == ((640, 480), [1, 0])


@pytest.mark.parametrize(
    "text",
    [
        "frame,id,x_m,y_m\n2,A,10.5,-1\n",
        "Y (m);X (m);Note;ID;Time (s)\r\n-1;10,5;by tape;a;0,11\r\n;;;;\r\n",
        "time_s,id,x,y\n1000.08,a,9,0\n1000.1,a,10.5,-1\n1000.13,a,11,0\n1007,a,3,0\n",
    ],
)
def test_measured_positions_go_to_their_frames(tmp_path, text):
    assert read_positions(saved(tmp_path, text)).positions([1000, 1000.1, 1000.2]) == [TruePosition(1, 0, 10.5, -1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frame,x_cm,y_cm\n1,1000,0\n", "must name the columns"),
        ("frame,x,y\n1,10,5,-1\n", "decimal commas"),
        ("frame,x,y\n1,512000,4100000\n", "base frame"),
        ("frame,x,y\n9,10,0\n", "falls within"),
        ("frame,x,y\n", "a row for each"),
    ],
)
def test_positions_that_cannot_be_used_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_positions(saved(tmp_path, text)).positions([0, 0.1])
