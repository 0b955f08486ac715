"""The launch files, as far as they can be tested without launch."""

import ast
import re

import pytest
import yaml

from cascade_fusion_ros.nodes.launch_arguments import base_frames, parameter_files, player_arguments, remappings

from support import ROOT


def constant(file, name):
    tree = ast.parse((ROOT / f"launch/{file}.launch.py").read_text())
    (value,) = (x.value for x in tree.body if isinstance(x, ast.Assign) and x.targets[0].id == name)
    return ast.literal_eval(value)


def given(file="fusion", **arguments):
    return {name: default for name, (default, _) in constant(file, "ARGUMENTS").items()} | arguments


def test_the_defaults_override_no_parameter():
    assert parameter_files(given()) == []


def test_the_arguments_reach_a_real_node_as_text_and_win_over_the_file(rig, tmp_path):
    from rclpy.node import Node

    own = tmp_path / "my params.yaml"
    sections = {"/**/fusion_node": "model: paper", "/car/fusion_node": "device: 'cuda:98'", "/**": "device: 'cuda:99'"}
    own.write_text("".join(f"{name}:\n  ros__parameters:\n    {line}\n" for name, line in sections.items()))
    texts = {"device": "cpu", "cameras": "thermal", "calibration": "[1, 2] # ü"}
    files = parameter_files(given(params_file=str(own), weights="10", autostart="False", use_sim_time="True", **texts))
    words = ["--ros-args", *(word for file in files for word in ("--params-file", str(file)))]
    shared = {"device": "cpu", "autostart": False, "use_sim_time": True}
    for name, wanted in {"fusion_node": texts | {"model": "paper"}, "detector_node": {"weights": "10"}}.items():
        node = Node(name, namespace="car", cli_args=words, automatically_declare_parameters_from_overrides=True)
        values = {key: parameter.value for key, parameter in node.get_parameters_by_prefix("").items()}
        node.destroy_node()
        assert values.items() >= (wanted | shared).items()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("params_file", "/no.yaml", "/no.yaml does not exist"), ("use_sim_time", "yes", "neither true nor false")],
)
def test_a_bad_argument_is_named(name, value, cause):
    with pytest.raises(ValueError, match=cause):
        parameter_files(given(**{name: value}))


def test_a_camera_info_lies_beside_its_image_unless_it_is_named():
    topics = dict(remappings(given(visible="/a/image", thermal="/b/image", thermal_camera_info="/c")))
    assert (topics["visible/camera_info"], topics["thermal/camera_info"]) == ("/a/camera_info", "/c")


def test_rviz_gets_the_base_frame_of_the_parameter_file(tmp_path):
    (tmp_path / "p.yaml").write_bytes(b"car:\r\n  detector_node:\r\n    ros__parameters: {base_frame: footprint}\r\n")
    assert base_frames([tmp_path / "p.yaml", ROOT / "config/params.yaml"]) == ["base_link", "footprint"]


def test_a_replay_gives_the_nodes_every_argument_and_the_player_its_own():
    names = {*given("replay"), *constant("replay", "PASSED_ON"), *constant("replay", "FROM_THE_PLAYER")}
    assert names >= set(given())
    arguments = player_arguments(
        given("replay", bag="/a $(drive)", thermal="-t", points="/scan", loop="True", cameras="thermal")
    )
    assert arguments == [
        "play",
        "/a $(drive)",
        "--clock",
        "--rate=1.0",
        "--thermal-topic=-t",
        "--points-topic=/scan",
        "--cameras=thermal",
        "--loop",
    ]


@pytest.mark.parametrize("file", ["fusion", "replay"])
def test_the_manual_lists_the_arguments(file):
    section = (ROOT / "docs/launch.md").read_text().partition(f"## {file}.launch.py")[2].partition("\n## ")[0]
    assert re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))) == list(given(file))


def test_rviz_shows_documented_topics_in_the_frame_that_launch_provides():
    manager = yaml.safe_load((ROOT / "config/fusion.rviz").read_text())["Visualization Manager"]
    topics = [display["Topic"]["Value"] for display in manager["Displays"] if "Topic" in display]
    assert [topic for topic in topics if f"`{topic}`" not in (ROOT / "docs/nodes.md").read_text()] == []
    assert manager["Global Options"]["Fixed Frame"] == constant("fusion", "FIXED_FRAME")
