import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Image

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import SECOND, frame_of
from cascade_fusion_ros.messages.wire import IMAGE, detections_bytes, image_bytes, read_message
from cascade_fusion_ros.tools.demo.ros_helpers import make_header, payload_message

from harness import OK, WARN
from support import EPOCH, scene


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "kamera_vorn_\u00fc"])
@pytest.mark.parametrize("stamp_ns", [0, EPOCH + 7, -SECOND // 2])
def test_both_ways_agree_with_rclpy(frame_id, stamp_ns):
    visible, thermal = scene(size=(7, 5))
    for image in (visible, visible[:1, :1], thermal.astype(np.uint16) * 99, thermal / 3):
        message = payload_message(encode(image), make_header(stamp_ns, frame_id))
        assert deserialize_message(image_bytes(image, stamp_ns, frame_id), Image) == message
        frame = frame_of("visible", read_message(serialize_message(message), IMAGE), 0)
        assert (frame.stamp_ns, frame.frame_id) == (stamp_ns, frame_id)
        assert np.array_equal(decode(frame.payload), image)


@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize("frame_id", ["", "ab", "kamera_vorn_\u00fc"])
def test_rclpy_reads_our_detections(frame_id, count):
    messages = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is not installed")
    names = ["person", "a", "fu\u00dfg\u00e4nger", "traffic light"][:count]
    data = detections_bytes([Box(name, 10, 20, 15, 50, 0.75) for name in names], EPOCH + 7, frame_id)

    expected = messages.Detection2DArray(header=make_header(EPOCH + 7, frame_id))
    for name in names:
        detection, result = messages.Detection2D(header=expected.header), messages.ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = name, 0.75
        detection.results.append(result)
        detection.bbox.center.position.x, detection.bbox.center.position.y = 12.5, 35.0
        detection.bbox.size_x, detection.bbox.size_y = 5.0, 30.0
        expected.detections.append(detection)
    assert deserialize_message(data, messages.Detection2DArray) == expected


def test_a_message_cut_anywhere_is_refused():
    data = image_bytes(scene(size=(7, 5))[0], EPOCH, "camera")
    for length in range(len(data)):
        with pytest.raises(FrameError, match="truncated or damaged"):
            read_message(data[:length], IMAGE)


def test_the_node_reports_a_damaged_message_and_goes_on(rig):
    fused = rig.fusion()
    rig.stream(rig.more(fused))
    rig.cameras["thermal"].publish(image_bytes(scene()[1], EPOCH, "thermal")[:100])
    rig.stream(rig.says(WARN, "/thermal/image_raw: the message is truncated or damaged"))
    rig.stream(rig.says(OK))
    assert rig.values()["dropped_thermal_corrupt"] == "1"
