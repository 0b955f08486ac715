"""Another detector's side of tracker_node's topics."""

import time

from sensor_msgs.msg import CameraInfo, PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.messages.point_cloud import point_cloud_bytes
from cascade_fusion_ros.messages.wire import detections_bytes
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import camera_info, link

FOCAL, CAMERA_HEIGHT_M, OPTICAL = 900.0, 0.9, (-0.5, 0.5, -0.5, 0.5)


def person_box(x, height_m=1.72, name="person"):
    """The box of someone who stands straight ahead, in an image of 1280x720."""
    top, bottom = (360 + FOCAL * (CAMERA_HEIGHT_M - z) / x for z in (height_m, 0))
    half_width = FOCAL * 0.17 * height_m / x
    return Box(name, 640 - half_width, top, 640 + half_width, bottom, 0.85)


class OtherDetector:
    """Plays another detector, its camera and TF. Like Isaac ROS, it leaves its frame_id empty."""

    def __init__(self, rig, *remaps, **parameters):
        self._rig = rig
        rig.start("tracker_node", [*node_command("tracker_node", **parameters), *remaps])
        self.info = rig.node.create_publisher(CameraInfo, "camera_info", rig.LATCHED)
        self.info.publish(camera_info("camera", 1280, 720, FOCAL))
        links = [link("base_link", "camera", (0.0, 0.0, CAMERA_HEIGHT_M), OPTICAL)]
        links += [link("base_link", "lidar", (1.0, 0.0, 1.5), (0.0, 0.0, 1.0, 0.0))]
        rig.node.create_publisher(TFMessage, "/tf_static", rig.LATCHED).publish(TFMessage(transforms=links))
        rig.camera("boxes", "detections", Detection2DArray)
        self.tracks, self.clouds = rig.connect("tracks", Detection3DArray), rig.connect("tracks/points", PointCloud2)

    def send(self, boxes, stamp_ns):
        self._rig.cameras["boxes"].publish(detections_bytes(boxes, stamp_ns, ""))

    def stream(self, until, *boxes, offset_s=0.0, scan=None):
        def sent():
            stamp_ns = time.time_ns() + int(offset_s * SECOND)
            if scan is not None:
                self._rig.cameras["lidar"].publish(point_cloud_bytes(scan, stamp_ns, "lidar"))
            self.send(boxes, stamp_ns)
            time.sleep(0.04)
            return until()

        self._rig.wait(sent)

    def says(self, level, text=""):
        return self._rig.says(level, text, "tracker_node")

    def sees(self, x, tolerance_m=0.4):
        """A condition: the latest message has one track, at this distance."""

        def condition():
            tracks = self.tracks[-1].detections if self.tracks else []
            return len(tracks) == 1 and abs(tracks[0].bbox.center.position.x - x) < tolerance_m

        return condition
