import json
import subprocess

import pytest

from benchmarks import calls, commands
from benchmarks.turns import time_case

from support import cli_command


def test_the_benchmark_reports_every_figure(weights):
    pytest.importorskip("vision_msgs", reason="ROS 2 is not installed")
    options = ["--model", "drive", "--size", "160x120", "--seconds", 0.1, "--ros", "--ros-seconds", 1, "--json"]
    command = cli_command("benchmark", "--device", "cpu", "--weights", weights, *options)
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert report["models"][0]["times_floor"] == 1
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
    for case in cases[1:]:
        for work in (case.work, *case.parts):
            work()
    row = time_case(cases[0], 0.01)
    assert row["ratio"] == pytest.approx(row["ms"] / row["baseline_ms"])
