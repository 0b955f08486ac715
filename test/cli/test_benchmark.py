import json
import subprocess

import pytest

from benchmarks import calls, commands
from benchmarks.turns import Case, time_case
from cascade_fusion_ros.tools.benchmark.speed import FLOOR, RIG, WHOLE

from support import cli_command


def test_the_benchmark_reports_every_figure(weights):
    pytest.importorskip("vision_msgs", reason="ROS 2 is not installed")
    options = ["--model", "drive", "--size", "160x120", "--seconds", 0.1, "--ros", "--ros-seconds", 1, "--json"]
    command = cli_command("benchmark", "--device", "cpu", "--weights", weights, *options)
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert [(row["name"], row["size"]) for row in report["models"]] == [
        (x, "160x120") for x in (FLOOR, "drive", RIG, WHOLE)
    ]
    assert [(row["name"], row["topic"], row["sent"]) for row in report["ros"]] == [
        ("pass-through", "fused/image", 30),
        ("fusion", "fused/image", 30),
        ("fusion and detector", "fused/image", 30),
        ("fusion and detector", "detections", 30),
    ]
    assert all(0 < row["median_ms"] <= row["p99_ms"] for row in report["models"] + report["ros"])


def test_every_command_of_the_wide_benchmark_runs(weights, tmp_path):
    cases = [*calls.cases("", "cpu"), *commands.cases(tmp_path, 10, str(weights), "cpu")]
    assert {"bag to bag", "extract", "calibrate", "a training step of night"} <= {case.name for case in cases}
    for case in cases:
        for work in (case.work, *case.parts):
            work()
    order = []
    time_case(Case("own", lambda: order.append("own"), "other", [lambda: order.append("other")]), 0)
    assert order == ["own", "other"] * 4  # once to warm up, and then in three turns
