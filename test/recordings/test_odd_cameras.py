"""Cameras that send something unusual, and a rig's own messages, from a bag."""

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.messages.wire import COMPRESSED_IMAGE, IMAGE, standard_types, stored_header
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.source import InfoMessage, TransformMessage

from support import EPOCH, _message, cli, difference, scene

PAIRS = [[np.roll(image, 2 * step, 1) for image in scene(size=(256, 192))] for step in range(8)]


def raw(image, encoding):
    return IMAGE, *image.shape[:2], encoding, 0, image[0].nbytes, image.view(np.uint8).ravel()


def jpeg(image):
    return cv2.imencode(".jpg", image)[1].ravel()


def fused(folder, *settings, visible=lambda image: raw(image, "bgr8"), thermal=lambda image: raw(image, "mono8")):
    store = standard_types()
    with rosbag2.Writer(folder / "in", version=8) as writer:
        for topic, make, camera in (("/cam/image_raw", visible, 0), ("/thermal/image_raw", thermal, 1)):
            messages = [make(pair[camera]) for pair in PAIRS]
            connection = writer.add_connection(topic, messages[0][0], typestore=store)
            for step, (kind, *fields) in enumerate(messages):
                time_ns = EPOCH + step * SECOND // 10
                message = store.types[kind](stored_header(time_ns, "cam"), *fields)
                writer.write(connection, time_ns, store.serialize_cdr(message, kind))
    assert cli("bag", folder / "in", "--images", "--output", folder / "out", *(f"--set={x}" for x in settings)) == 0
    return np.array([cv2.imread(str(path)) for path in sorted((folder / "out").glob("*.png"))])


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return fused(tmp_path_factory.mktemp("expected"))


def test_usb_cams_raw_mjpeg(expected, tmp_path):
    def mjpeg(image):
        return IMAGE, 192, 256, "yuv422", 0, 512, np.pad(data := jpeg(image), (0, 192 * 512 - data.size))

    assert difference(fused(tmp_path, visible=mjpeg), expected).mean() < 2


def test_a_jpeg_with_a_hole_is_dropped_and_counted(tmp_path, capsys):
    def lossy(image):
        hole = np.arange(3000, 4400 if image is PAIRS[3][0] else 3000)
        return COMPRESSED_IMAGE, "jpeg", np.delete(jpeg(image), hole)

    assert len(fused(tmp_path, visible=lossy)) == 7
    assert "dropped   1 (visible_corrupt)" in capsys.readouterr().out


def test_mono16_as_jpeg_is_used_with_a_warning(tmp_path, capsys):
    def lossy(image):
        return COMPRESSED_IMAGE, "mono16; jpeg compressed mono8", jpeg(84 + image // 32)

    assert len(fused(tmp_path, thermal=lossy)) == 8
    assert "format parameter to png" in capsys.readouterr().out


def kelvin(image):
    return ((283 + image / 10) * 64).astype("<u2")


@pytest.mark.parametrize("half", ["image", "temperatures"])
def test_either_half_of_a_stacked_frame_is_fused(half, expected, tmp_path):
    def stacked(image):
        video = np.dstack([(16 + image * (219 / 255)).round().astype(np.uint8), np.full_like(image, 128)])
        return raw(np.vstack([video, kelvin(image)[..., None].view(np.uint8)]), "yuv422_yuy2")

    settings = ["thermal.crop_bottom=192"]
    if half == "temperatures":
        settings = ["thermal.crop_top=192", "thermal.encoding=mono16"]
        expected = fused(tmp_path / "alone", thermal=lambda image: raw(kelvin(image), "mono16"))
    assert difference(fused(tmp_path, *settings, thermal=stacked), expected).mean() < 1


@pytest.mark.parametrize("ros1", [False, True])
def test_a_bag_gives_its_rig_before_the_first_frame(ros1, tmp_path):
    store, kind = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE), "tf2_msgs/msg/TFMessage"
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", kind))
    path, connections = tmp_path / ("in.bag" if ros1 else "in"), {}
    vector, turn, transform, stamped = (
        store.types[f"geometry_msgs/msg/{name}"] for name in ("Vector3", "Quaternion", "Transform", "TransformStamped")
    )
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=8) as writer:
        for step in range(9):
            time_ns = EPOCH + step * SECOND
            messages = {
                f"/{camera}/{name}": _message(store, time_ns, f"/{camera}/{name}", image, ros1)
                for camera in ("cam", "thermal")
                for name, image in (("camera_info", None), ("image_raw", scene()[1]))
            }
            mount = transform(vector(1.5, 0, 0), turn(0, 0, 0, 1))
            tf = store.types[kind]([stamped(messages["/cam/image_raw"].header, "thermal", mount)])
            for topic, message in (messages | {"/tf" if step else "/car/tf_static": tf}).items():
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
                serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
                writer.write(connections[topic], time_ns, serialise(message, message.__msgtype__))
    source = BagSource(path)
    found = source.rig_messages()
    infos = {x.camera: x.message.header.frame_id for x in found if isinstance(x, InfoMessage)}
    assert (len(found), infos) == (3, {"visible": "cam", "thermal": "thermal"})
    assert [
        (x.static, x.message.transforms[0].transform.translation.x) for x in found if isinstance(x, TransformMessage)
    ] == [(True, 1.5)]
    assert sum(isinstance(item, InfoMessage) for item in source.items()) == 18
    assert sum(isinstance(item, TransformMessage) for item in source.items()) == 9
