"""A vehicle that is driven by our nodes and the collision monitor of docs/nav2.md, in steps of simulated time.

The real monitor is used where it is installed. Its rules, as Nav2 1.3's source has them, are used everywhere.
"""

import json
import os
import re
import time
from functools import partial
from itertools import islice

import av
import cv2
import numpy as np
import pytest
import yaml

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from ament_index_python.packages import get_packages_with_prefixes
from geometry_msgs.msg import TransformStamped, Twist
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray

from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.tools.demo.processes import node_command
from cascade_fusion_ros.tools.demo.ros_helpers import make_header
from cascade_fusion_ros.tools.recordings.synthetic import photograph, street
from cascade_fusion_ros.tools.recordings.synthetic.canvas import CAMERA_HEIGHT_M, FOCAL, CameraPose, Canvas
from cascade_fusion_ros.tools.recordings.synthetic.people import Pedestrian

from support import EPOCH, ROOT, shared

JAZZY, CRAWL, HUMBLE, COSTMAP = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/nav2.md").read_text(), re.S)
SPEED, ACCELERATION, FRONT_M = 3.0, 3.0, 1.0


def parameters(snippet):
    return yaml.safe_load(snippet)["collision_monitor"]["ros__parameters"]


def in_the_zone(cloud, moved=0.0):
    """The cloud's points that the monitor counts."""
    source, zone = (parameters(JAZZY)[name] for name in ("people", "people_ahead"))
    fields = [(field.name, "<u4" if field.name == "id" else "<f4") for field in cloud.fields]
    points, polygon = np.frombuffer(cloud.data, fields), np.float32(json.loads(zone["points"]))
    points = points[(source["min_height"] <= points["z"]) & (points["z"] <= source["max_height"])]
    inside = [cv2.pointPolygonTest(polygon, (x - moved, y), False) > 0 for x, y in points[["x", "y"]].tolist()]
    return points[np.array(inside, bool)]


def by_the_rules(clouds, now_ns, odometry):
    """The speed that the monitor lets through."""
    settings = parameters(JAZZY)
    if not clouds or now_ns - stamp_of(clouds[-1]) > settings["people"]["source_timeout"] * SECOND:
        return 0.0
    points = in_the_zone(clouds[-1], odometry[now_ns] - odometry[stamp_of(clouds[-1])])
    return 0.0 if len(points) >= settings["people_ahead"]["min_points"] else SPEED


class RealMonitor:
    def __init__(self, rig, folder, *snippets):
        packages = get_packages_with_prefixes() if os.environ.get("AMENT_PREFIX_PATH") else {}
        if not (prefix := packages.get("nav2_collision_monitor")):
            pytest.skip("Nav2's collision monitor is not installed")
        options = []
        for number, snippet in enumerate([JAZZY, *snippets]):
            (folder / f"nav2_{number}.yaml").write_text(snippet)
            options += ["--params-file", folder / f"nav2_{number}.yaml"]
        # It would stop answering a second after the vehicle stands.
        options += ["-p", "use_sim_time:=true", "-p", "stop_pub_timeout:=1000.0"]
        options += ["-p", "enable_stamped_cmd_vel:=false"]
        rig.run([f"{prefix}/lib/nav2_collision_monitor/collision_monitor", "--ros-args", *options])
        for step in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE):
            assert rig.call(ChangeState, "collision_monitor/change_state", transition=Transition(id=step)).success
        rig.camera("planner", "cmd_vel_smoothed", Twist)
        self._rig, self._answers = rig, rig.connect("cmd_vel", Twist)

    def __call__(self, *_):
        wanted, answered = Twist(), self._rig.more(self._answers, 1)
        wanted.linear.x = SPEED
        self._rig.cameras["planner"].publish(wanted)
        self._rig.wait(answered)
        return self._answers[-1].linear.x


class Vehicle:
    def __init__(self, rig, monitor, weights, rate_hz, focal=FOCAL, cameras="both", **settings):
        self._rig, self._monitor, self._period_ns, self._focal = rig, monitor, SECOND // rate_hz, focal
        self.now_ns, self.along, self.speed, self._odometry = EPOCH, 0.0, 0.0, {}
        settings |= {"cameras": cameras, "weights": str(weights), "threads": 1, "use_sim_time": True}
        command = node_command("fusion_detector_nodes", camera_height_m=CAMERA_HEIGHT_M, **settings)
        self.nodes = rig.start("detector_node", command)
        for name in ("visible", "thermal") if cameras == "both" else (cameras,):
            rig.camera(name)
            rig.camera(f"{name} info", f"{name}/camera_info", CameraInfo)
        rig.camera("clock", "/clock", Clock)
        rig.camera("tf", "/tf", TFMessage)
        self._done = rig.connect("detections", Detection2DArray)
        self.clouds = rig.connect("tracks/points", PointCloud2)

    def step(self, patience_s=5, **images):
        """Returns the speed that the monitor allows."""
        seconds, publishers = self._period_ns / SECOND, self._rig.cameras
        self.now_ns += self._period_ns
        self.along += self.speed * seconds
        self._odometry[self.now_ns] = self.along
        link = TransformStamped(header=make_header(self.now_ns, "odom"), child_frame_id="base_link")
        link.transform.translation.x = self.along
        publishers["clock"].publish(Clock(clock=link.header.stamp))
        publishers["tf"].publish(TFMessage(transforms=[link]))
        for name, image in images.items():
            (height, width), focal = image.shape[:2], self._focal
            matrix = [focal, 0.0, (width - 1) / 2, 0.0, focal, (height - 1) / 2, 0.0, 0.0, 1.0]
            info = CameraInfo(header=make_header(self.now_ns, name), width=width, height=height, k=matrix)
            publishers[f"{name} info"].publish(info)
        time.sleep(0.02)
        for name, image in images.items():
            self._rig.send(name, image, self.now_ns)
        deadline = time.monotonic() + patience_s
        self._rig.wait(lambda: (self._done and stamp_of(self._done[-1]) == self.now_ns) or time.monotonic() > deadline)
        time.sleep(0.05)
        allowed = self._monitor(self.clouds, self.now_ns, self._odometry)
        self.speed += np.clip(allowed - self.speed, -ACCELERATION * seconds, ACCELERATION * seconds)
        return allowed

    def sees(self, person_at=None):
        """The night street from where it is now."""
        canvas = Canvas(CameraPose((self.along, 0.0), 0.0, 0.0), 0)
        street.paint_ground(canvas)
        for _, paint in sorted(street.objects(100, self.along), key=lambda item: -item[0]):
            paint(canvas)
        if person_at:
            person = Pedestrian(1.75, (person_at, 0), (0, 0))
            canvas.figure(person.feet(0), person.strokes(0, 0, 0.3))
        return dict(zip(("visible", "thermal"), photograph(canvas, self.now_ns), strict=True))

    def step_without_thermal(self):
        return self.step(2, visible=self.sees()["visible"])

    def through_a_shutter(self, person_at=None):
        """The allowed speeds while the thermal image stands still for a second, and for 0.3 s afterwards."""
        frozen, steps = self.sees(person_at)["thermal"], SECOND // self._period_ns
        allowed = [self.step(**self.sees(person_at) | {"thermal": frozen}) for _ in range(steps)]
        return allowed + [self.step(**self.sees(person_at)) for _ in range(steps * 3 // 10)]

    def until(self, allowed, step):
        """The simulated seconds until the monitor allows this speed."""
        start_ns = self.now_ns
        assert any(step() == allowed for _ in range(60)), self._rig.log
        return (self.now_ns - start_ns) / SECOND


@pytest.mark.parametrize("monitor", ["rules", "real"])
def test_it_drives_through_a_shutter_and_stops_for_a_dead_camera_a_person_and_a_dead_node(
    rig, tmp_path, weights, monitor
):
    monitor = RealMonitor(rig, tmp_path) if monitor == "real" else by_the_rules
    vehicle = Vehicle(rig, monitor, weights, 10, camera_pitch_deg=1.4)

    def drive(person_at=None):
        return vehicle.step(**vehicle.sees(person_at))

    vehicle.until(SPEED, drive)
    assert [drive() for _ in range(8)] == [SPEED] * 8
    assert vehicle.through_a_shutter() == [SPEED] * 13
    failed_s = vehicle.until(0, vehicle.step_without_thermal)
    vehicle.until(SPEED, drive)

    person_at = vehicle.along + 10
    vehicle.until(0, partial(drive, person_at))
    assert [drive(person_at) for _ in range(15)] == [0] * 15
    gap_m = person_at - vehicle.along - FRONT_M
    assert vehicle.speed == pytest.approx(0)
    assert len(in_the_zone(vehicle.clouds[-1]))
    ids = set(in_the_zone(vehicle.clouds[-1])["id"])
    assert vehicle.through_a_shutter(person_at) == [0] * 13
    assert set(in_the_zone(vehicle.clouds[-1])["id"]) == ids
    vehicle.until(SPEED, drive)

    vehicle.nodes.kill()
    dead_s = vehicle.until(0, partial(vehicle.step, 0))
    print(f"stands {gap_m:.1f} m short; brakes {failed_s} s after thermal fails, and {dead_s} s after the node dies")
    assert gap_m > 1.5
    assert 1.5 < failed_s <= 1.5 + 0.8
    assert dead_s <= 0.8


def test_an_operator_brings_a_stranded_vehicle_home_slowly(rig, tmp_path, weights):
    vehicle = Vehicle(rig, RealMonitor(rig, tmp_path, CRAWL), weights, 10, camera_pitch_deg=1.4, input_size=128)
    vehicle.until(SPEED, lambda: vehicle.step(**vehicle.sees()))
    vehicle.until(0, vehicle.step_without_thermal)
    assert rig.set("collision_monitor", **{"crawl.enabled": True}) is None
    assert rig.set("fusion_node", **{"faults.without_thermal": "continue"}) is None
    vehicle.until(parameters(CRAWL)["crawl"]["linear_limit"], vehicle.step_without_thermal)


def frames_of(video, pixels):
    with av.open(str(shared(f"data/{video}.mp4"))) as file:
        for frame in file.decode(video=0):
            yield frame.to_ndarray(format=pixels)


@pytest.mark.parametrize("drive", ["roadworks", "highway"])
def test_the_real_monitor_never_stops_on_an_empty_drive(rig, tmp_path, weights, drive):
    """The drives have no calibration or odometry. Their camera sees 45 degrees, and its height is a guess."""
    vehicle = Vehicle(rig, RealMonitor(rig, tmp_path), weights, 10, 772.0, "thermal", odom_frame="none")
    frames = islice(frames_of(f"drives/{drive}/thermal", "gray"), 0, None, 3)
    vehicle.until(SPEED, lambda: vehicle.step(thermal=next(frames)))
    allowed = [vehicle.step(thermal=frame) for frame in frames]
    print(f"{len(allowed)} steps, {sum(cloud.width > 0 for cloud in vehicle.clouds)} with a track")
    assert set(allowed) == {SPEED}


def test_the_real_monitor_never_stops_for_a_ghost_in_the_smoke(rig, tmp_path, weights):
    """Four people walk through the zone. A ghost would be a fifth, or a prediction that stops the vehicle alone."""
    vehicle = Vehicle(rig, RealMonitor(rig, tmp_path), weights, 30, camera_pitch_deg=10.0, odom_frame="none")
    pairs = zip(
        frames_of("video/smoke-mp4/visible", "bgr24"), frames_of("video/smoke-mp4/thermal", "gray"), strict=True
    )
    stops = []
    for visible, thermal in pairs:
        # The node waits some seconds for TF before it uses camera_height_m, and has no cloud until then.
        if not vehicle.step(visible=visible, thermal=thermal) and len(vehicle.clouds) > 5:
            stops.append(in_the_zone(vehicle.clouds[-1]))
    ids, unseen_s = set(np.concatenate(stops)["id"].tolist()), max(points["unseen_s"].min() for points in stops)
    print(f"{len(stops)} stops, for the tracks {ids}, unseen for up to {unseen_s:.2f} s")
    assert len(ids) <= 4
    assert unseen_s < 0.2


def test_humbles_snippet_has_the_same_zone_in_its_own_spelling_and_outlasts_the_costmap():
    jazzy, humble = parameters(JAZZY), parameters(HUMBLE)
    assert humble["people_ahead"]["points"] == np.ravel(json.loads(jazzy["people_ahead"]["points"])).tolist()
    assert humble["people_ahead"]["max_points"] + 1 == jazzy["people_ahead"]["min_points"]
    for name in ("local_costmap", "global_costmap"):
        layer = yaml.safe_load(COSTMAP)[name][name]["ros__parameters"]["obstacle_layer"]
        assert 0 < layer["people"]["expected_update_rate"] < humble["source_timeout"] - 1
