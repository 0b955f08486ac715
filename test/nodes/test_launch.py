"""The launch files through `ros2 launch`. They need the package built with colcon and sourced."""

import re
import shutil
import signal
import time

import psutil
import pytest

pytest.importorskip("launch_ros", reason="the ROS package launch_ros is not installed")

from ament_index_python.packages import get_packages_with_prefixes
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import CameraInfo
from vision_msgs.msg import Detection2DArray

from cascade_fusion_ros.cameras.frames import stamp_of

from harness import PATIENCE_S, streamed_pair
from support import ROOT, drive_messages, write_bag

if not shutil.which("ros2") or "cascade_fusion_ros" not in get_packages_with_prefixes():
    pytest.skip("needs the ros2 command, and this package built and sourced", allow_module_level=True)

PACKAGE = "cascade_fusion_ros"
INCLUDE = '<include file="$(find-pkg-share cascade_fusion_ros)/launch/{}.launch.py">{}</include>'


@pytest.fixture
def launch(rig):
    processes = []

    def start(*arguments):
        processes.append(rig.run(["ros2", "launch", *arguments]))
        return processes[-1]

    yield start
    for process in processes:  # on SIGTERM, launch would leave its nodes running
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE_S)


@pytest.fixture
def vehicle(launch, tmp_path):
    """Starts a launch file with a process of its own, and with arguments that have the names of ours."""

    def start(*parts):
        own = {"model": "truck", "params_file": "/the/vehicles.yaml", "rviz": "maybe", "namespace": "truck"}
        own["use_sim_time"] = "true"
        lines = [f'<arg name="{name}" default="{value}"/>' for name, value in own.items()]
        lines += ['<executable cmd="sleep 600"/>', *parts, '<arg name="device" default="can0"/>']
        lines += ['<arg name="weights" default="40t"/>']
        lines += ['<log message="the vehicle has $(var model) $(var namespace) $(var device) $(var weights)"/>']
        (tmp_path / "vehicle.launch.xml").write_text("\n".join(["<launch>", *lines, "</launch>"]))
        return launch(tmp_path / "vehicle.launch.xml")

    return start


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path / "a $(drive)", drive_messages([streamed_pair(tick) for tick in range(20)], 1.0))


def include(name="fusion", **arguments):
    return INCLUDE.format(name, "".join(f'<arg name="{key}" value="{value}"/>' for key, value in arguments.items()))


def scoped(*parts):
    return f'<group forwarding="false">{"".join(parts)}</group>'


def children(process, word):
    """The launched processes that have this word in their command."""
    found = []
    for child in psutil.Process(process.pid).children():
        try:
            if word in " ".join(child.cmdline()):
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def test_both_nodes_share_a_process_and_the_arguments_win_over_the_file(rig, launch, tmp_path, weights):
    parameters = tmp_path / "my params.yaml"
    sections = {"/**/fusion_node": "model: paper", "/car/fusion_node": "device: 'cuda:98'", "/**": "device: 'cuda:99'"}
    parameters.write_text("".join(f"{name}:\n  ros__parameters:\n    {line}\n" for name, line in sections.items()))
    process = launch(
        PACKAGE, "fusion.launch.py", "visible:=/a/image", "thermal:=/b/image", "namespace:=car", "device:=cpu",
        f"params_file:={parameters}", "detect:=true", f"weights:={weights}", "adapter:=none", "autostart:=True",
        "points:=/lidar/points",
    )  # fmt: skip
    rig.wait(lambda: rig.status() and rig.status("detector_node"))
    rig.camera("visible", "/a/image")
    rig.camera("thermal", "/b/image")
    rig.camera("info", "/a/camera_info", CameraInfo)
    rig.stream(rig.more(rig.connect("/car/detections", Detection2DArray)))
    assert (rig.status().name, rig.values()["model"]) == ("car/fusion_node", "paper")
    assert rig.status("detector_node").name == "car/detector_node"
    assert rig.node.count_subscribers("/lidar/points") == 1
    (nodes,) = children(process, "--ros-args")
    assert "thermal/camera_info:=/b/camera_info" in nodes.cmdline()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 0
    assert rig.log.count("finished cleanly") == 1


@pytest.mark.parametrize(
    ("argument", "cause"), [("model:=[1, 2]", "'[1, 2]' is neither"), ("detect:=yes", "neither true nor false")]
)
def test_a_refusal_ends_the_launch(rig, launch, argument, cause):
    assert launch(PACKAGE, "fusion.launch.py", argument).wait(PATIENCE_S) == 1
    assert cause in rig.log


def test_included_a_refusal_neither_loops_nor_ends_the_vehicles_launch(rig, vehicle):
    process = vehicle(scoped(include(model="none")))
    rig.wait(lambda: "refused to start" in rig.log)
    time.sleep(2)  # longer than a restart waits
    assert children(process, "sleep")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 1
    assert (rig.log.count("process started"), rig.log.count("process has died")) == (2, 2)


def test_the_documented_include_keeps_its_arguments_apart_and_inherits_the_clock(rig, vehicle):
    vehicle(re.search(r"```xml\n(.*?)```", (ROOT / "docs/launch.md").read_text(), re.S)[1])
    rig.wait(lambda: rig.status("front/fusion_node") and rig.node.count_subscribers("/front_boson/image_raw"))
    assert "the vehicle has truck truck can0 40t" in rig.log
    assert rig.call(GetParameters, "/front/fusion_node/get_parameters", names=["use_sim_time"]).values[0].bool_value


def test_of_two_rigs_only_a_killed_one_restarts(rig, vehicle):
    front_rig = scoped(include(namespace="front", model="paper", device="cpu", visible="/colour"))
    process = vehicle(front_rig, scoped('<push-ros-namespace namespace="rear"/>', include()))
    rig.wait(lambda: rig.status("front/fusion_node") and rig.status("rear/fusion_node"))
    assert [rig.values(f"{side}/fusion_node")["model"] for side in ("front", "rear")] == ["paper", "drive"]
    rig.wait(lambda: rig.node.count_subscribers("/colour"))

    (front,), (rear,), (own,) = (children(process, word) for word in ("__ns:=/front", "__ns:=/rear", "sleep"))
    rear.kill()
    rig.camera("visible", "/colour")
    rig.camera("thermal", "/front/thermal/image_raw")
    rig.stream(rig.more(rig.connect("/front/fused/image")))

    rig.wait(lambda: set(children(process, "__ns:=/rear")) - {rear})
    rig.diagnostics.clear()
    rig.wait(lambda: rig.status("rear/fusion_node"))
    assert front.is_running()
    assert own.is_running()


def test_replay_feeds_the_nodes_and_keeps_off_the_vehicles_tf(rig, launch, bag, weights):
    found = rig.listen("detections", Detection2DArray)
    arguments = [f"bag:={bag}", "rviz:=false", "loop:=true", "detect:=true", f"weights:={weights}", "adapter:=none"]
    process = launch(PACKAGE, "replay.launch.py", *arguments)
    rig.wait(lambda: len(found) >= 5)
    assert {stamp_of(message) for message in found} <= {
        time_ns for time_ns, *_ in drive_messages([streamed_pair(0)], 1.0)
    }
    commands = [set(child.cmdline()) for child in children(process, "--ros-args")]
    assert [{"/tf:=replay/tf", "/tf_static:=replay/tf_static"} <= command for command in commands] == [True, True]


def test_replay_waits_for_the_nodes_and_ends_with_its_bag(rig, launch, bag):
    assert launch(PACKAGE, "replay.launch.py", f"bag:={bag}", "rviz:=false").wait(2 * PATIENCE_S) == 0
    events = ["[wait_for_nodes-2]: process has finished", "[cascade-fusion-3]: process started"]
    events += ["[cascade-fusion-3]: process has finished", "[fusion_node-1]: process has finished"]
    assert sorted(events, key=rig.log.index) == events


@pytest.mark.parametrize("argument", ["model:=none", "rate:=0"])
def test_replay_ends_when_a_node_or_the_player_refuses(rig, launch, bag, argument):
    assert launch(PACKAGE, "replay.launch.py", f"bag:={bag}", "rviz:=false", argument).wait(2 * PATIENCE_S) == 1


def test_an_included_replay_keeps_its_namespace_and_stops_only_itself(rig, vehicle, bag):
    bag = bag.rename(bag.with_name("drive"))
    replay = include("replay", bag=bag, rviz="false")
    process = vehicle(scoped('<push-ros-namespace namespace="desk"/>', replay))
    rig.wait(lambda: "subscriber to /desk/" in rig.log)
    rig.wait(lambda: not children(process, "--ros-args"))
    assert children(process, "sleep")
