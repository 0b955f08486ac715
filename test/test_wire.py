import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Image

from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import SECOND, frame_of
from cascade_fusion_ros.errors import FrameError
from cascade_fusion_ros.nodes.messages import make_header, payload_message
from cascade_fusion_ros.wire import IMAGE, image_bytes, read_message

from rig import OK, WARN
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
