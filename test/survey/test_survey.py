import csv
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from html.parser import HTMLParser
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import cv2
import numpy as np
import psutil
import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import SECOND, Header
from cascade_fusion_ros.tools.recordings.bag_files import BagFiles
from cascade_fusion_ros.tools.recordings.people import People, TrackSummary
from cascade_fusion_ros.tools.survey import workers
from cascade_fusion_ros.tools.survey.bag_discovery import find_bags
from cascade_fusion_ros.tools.survey.encounters import track_urgency
from cascade_fusion_ros.tools.survey.track_table import rows_of
from cascade_fusion_ros.tracking.track import Track

from support import EPOCH, cli, cli_command, read_bag, shared, write_bag

ODD = "=1+1 <script>alert(1)<script> #?"


def walk(count):
    """Thermal of one person, who comes nearer."""
    video = cv2.VideoCapture(str(shared("data/drives/groups/thermal.mp4")))
    video.set(cv2.CAP_PROP_POS_FRAMES, 42)
    image = cv2.GaussianBlur(video.read()[1][..., 0], (0, 0), 1)
    for index in range(count):
        step = index % 20
        yield cv2.resize(image[70 + step // 2 : 230 - step // 2, 20 : 232 - step], (192, 144))


def events(count, *, both):
    for index, thermal in enumerate(walk(count)):
        time_ns = EPOCH + index * SECOND // 10
        if both:
            yield time_ns, "/cam/camera_info", None
        if both and not 8 <= index < 13:
            yield time_ns, "/cam/image_raw", cv2.cvtColor(thermal, cv2.COLOR_GRAY2BGR)
        yield time_ns + 1, "/boson/image_raw", thermal


@pytest.fixture(scope="module")
def settings(weights):
    return "--weights", weights, "--set", "input_size=128", "--set", "camera_height_m=1.5", "--set", "horizon=0.3"


@pytest.fixture(scope="module")
def done(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("survey")
    bags, output = folder / "bags", folder / "out"
    (bags / "monday").mkdir(parents=True)
    write_bag(bags / "monday/walk", events(18, both=True))
    write_bag(folder / "plain", events(12, both=False)).rename(bags / ODD)
    cut = write_bag(bags / "cut.bag", events(12, both=False), "ros1")
    os.truncate(cut, cut.stat().st_size // 2)
    (bags / "empty.mcap").touch()
    (bags / "notes.txt").write_text("it rained")
    with redirect_stdout(StringIO()) as printed:
        code = cli("survey", bags, "--output", output, "--jobs", 2, *settings)
    assert summary(output / ODD)["people"], printed.getvalue()
    return SimpleNamespace(bags=bags, output=output, code=code, printed=printed.getvalue())


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def table(folder):
    with (folder / "tracks.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_the_summary_agrees_with_the_tracks(done):
    folder = done.output / "monday__walk"
    found, rows = summary(folder), [row for row in table(folder) if row["sighted"] == "1"]
    assert {row["format_version"] for row in rows} == {str(found["format_version"])} == {"2"}
    assert {int(row["id"]) for row in rows} == {person["id"] for person in found["people"]}
    nearest = min(rows, key=lambda row: float(row["distance_m"]))
    person = next(x for x in found["people"] if x["id"] == int(nearest["id"]))
    assert found["closest_approach_m"] == person["distance_m"] == float(nearest["distance_m"])
    assert person["nearest_s"] == float(nearest["time_s"]) == (int(nearest["stamp_ns"]) - EPOCH) // 10**6 / 1000
    times = [float(row["time_to_collision_s"]) for row in rows if row["time_to_collision_s"]]
    assert found["least_time_to_collision_s"] == min(times, default=None)
    named = {name for x in found["people"] for name in (x["still"], x["crop"], *(y["file"] for y in x["frames"]))}
    assert {path.name for path in folder.glob("*.jpg")} == named
    assert sorted(x for encounter in found["encounters"] for x in encounter) == sorted(x["id"] for x in found["people"])
    for x in found["people"]:
        is_urgent = (x["time_to_collision_s"] or 4) < 4
        key, time = ("time_to_collision_s", "most_urgent_s") if is_urgent else ("distance_m", "nearest_s")
        assert (x["moment"][key], x["moment"]["time_s"]) == (x[key], x[time])
    (silent,) = (fault for fault in found["faults"] if fault["name"] == "visible_silent")
    assert 0.8 <= silent["start_s"] < silent["end_s"] <= 1.4
    assert found["parameters"]["detector_node"]["input_size"] == 128
    assert found["weights"].keys() == {"model", "weights", "adapter"}


def test_only_detections_count_and_urgency_ranks_before_distance():
    people = People(SimpleNamespace(seconds_at=float))
    seen = [(1, 9, 2.0, True), (1, 6, 3.0, True), (1, 1, 0.1, False), (1, 7, 9.0, True), (2, 2, 30.0, True)]
    for time_s, (number, ahead_m, left_s, sighted) in enumerate(seen):
        place = {"position": np.array([ahead_m, 0, 0]), "time_to_collision_s": left_s}
        tracks = [Track(number, "person", 0.5, 0, 0, 2, 5, sighted, **place)]
        result = SimpleNamespace(tracks=tracks, in_base_frame=True, for_planner=True, fused=np.zeros((10, 10)))
        people.add(SimpleNamespace(result=result, log_ns=time_s))
    urgent, near = people.persons
    assert urgent == TrackSummary(1, "person", 0, 3, 1, 6, 0.5, time_to_collision_s=2, most_urgent_s=0)
    assert track_urgency(urgent._asdict()) < track_urgency(near._asdict())


def test_one_camera_without_metres(done):
    found = summary(done.output / ODD)
    assert (found["topics"], found["closest_approach_m"]) == ({"thermal": "/boson/image_raw"}, None)
    assert found["people"]
    assert {row["distance_m"] + row["time_to_collision_s"] for row in table(done.output / ODD)} == {""}
    overview = dict(found["overview"])
    assert ("urgent" in overview, "withheld in 12 of 12 frames" in overview["cloud"]) == (False, True)


def test_broken_bags_are_named_and_what_can_be_read_is_kept(done):
    assert done.code == 1
    assert "broken: cut.bag: cut.bag is truncated" in done.printed
    assert "broken: empty.mcap: " in done.printed
    assert 0 < summary(done.output / "cut.bag")["frames"] < 12


def test_the_page_links_only_to_its_own_files_and_names_stay_text(done):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, x: tags.append((tag, dict(x))), text.append
    parser.feed((done.output / "index.html").read_text())
    assert ([tag for tag, _ in tags].count("script"), ODD in text, "empty.mcap" in text) == (2, True, True)
    links = [link for _, x in tags if (link := x.get("src") or x.get("href")) and link[0] != "#"]
    assert [link for link in links if not (done.output / unquote(link)).is_file()] == []
    people = summary(done.output / "monday__walk")["people"]
    first = min(people, key=lambda x: (min(x["time_to_collision_s"] or 4, 4), x["distance_m"]))
    assert next(link for link in links if link.endswith(".jpg")) == f"./monday__walk/{first['still']}"


@pytest.mark.parametrize("name", ["=cmd|x", "+1", "-1", "@SUM(1)", "\t=1"])
def test_a_class_is_never_a_formula(name):
    track, capture = Track(1, name, 0.5, -1, 2, 3, 4), SimpleNamespace(header=Header(5))
    (row,) = rows_of(SimpleNamespace(tracks=[track], in_base_frame=False, capture=capture), 0, None)
    assert row[3:7] == [f"'{name}", 1, 0.5, -1]


def test_a_rerun_skips_and_other_settings_need_overwrite(done, settings, tmp_path, capsys):
    output = shutil.copytree(done.output, tmp_path / "out")
    command = "survey", done.bags / "monday", done.bags / ODD, "--output", output, *settings
    assert cli(*command, "--set", "threads=3") == 0
    assert "bags found: 2; done before: 2" in capsys.readouterr().out
    assert cli(*command, "--score-threshold", 0.5) == 1
    assert "other settings (parameters); pass --overwrite" in capsys.readouterr().err

    with (output / ODD / "tracks.csv").open("a") as file:
        file.write("my own note")
    assert cli(*command, "--score-threshold", 0.5, "--overwrite") == 1
    assert "tracks.csv in it has changed since we wrote it" in capsys.readouterr().out
    assert (output / ODD / "tracks.csv").read_text().endswith("my own note")
    assert summary(output / "monday__walk")["parameters"]["detector_node"]["score_threshold"] == 0.5


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_after_kills_one_job_gives_the_files_of_two(done, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    output = tmp_path / "out"
    command = "survey", done.bags, "--output", output, *settings
    with subprocess.Popen(cli_command(*command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:

        def children():
            return [x for x in psutil.Process(process.pid).children() if "spawn_main" in " ".join(x.cmdline())]

        wait_for(children)[0].kill()
        wait_for(lambda: list(output.glob(".partial*/work/*/tracks.csv")))  # the next bag goes on
        left = children()
        process.kill()
    wait_for(lambda: all(map(has_ended, left)))
    assert cli(*command) == 1
    assert files(output) == files(done.output)
    assert list(tmp_path.rglob(".partial*")) == []


# Without the head's API server: even with usage statistics off, it contacts the clouds' metadata services.
CLUSTER = """
import sys, ray._private.node, ray.cluster_utils
ray._private.node.Node.start_api_server = lambda *_, **__: None
cluster, small = ray.cluster_utils.Cluster(), {"num_cpus": 1, "object_store_memory": 80 << 20}
cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True, **small)
cluster.add_node(node_ip_address="127.0.0.1", **small)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_two_ray_nodes_give_the_same_files_though_a_worker_is_killed(done, settings, tmp_path):
    pytest.importorskip("ray", reason="Ray is not installed")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("Ray is started only in a network namespace that has nothing but lo")
    # On the loopback address, and with a token of its own.
    ray = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
    output, short = tmp_path / "out", tempfile.TemporaryDirectory()  # a socket's path has 107 bytes
    environment = os.environ | ray | {"HOME": short.name, "RAY_TMPDIR": short.name}
    options = {"env": environment, "text": True, "stdout": subprocess.PIPE}
    with (
        short,
        subprocess.Popen([sys.executable, "-c", CLUSTER], stdin=subprocess.PIPE, **options) as cluster,
    ):
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        command = cli_command("survey", done.bags, "--output", output, "--ray", address, *settings)

        def busy():
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(cluster.pid).children(recursive=True)
                return [x for x in children if "ray::survey_bag" in " ".join(x.cmdline())]

        with subprocess.Popen(command, **options) as survey:
            worker = wait_for(busy)[0]
            worker.suspend()
            wait_for(lambda: list(output.glob("*/summary.json")))  # from the other node
            worker.kill()
            assert survey.communicate()[0].count("broken: ") == 2
    assert files(output) == files(done.output)


def test_what_counts_as_a_bag(tmp_path):
    names = ["a/run_0.db3", "run/run_0.mcap", "run/run_1.mcap", "loose/1.BAG", "loose/2.bag.active", "loose/.3.bag"]
    for name in [*names, "loose/metadata.yaml", "a/metadata.yaml", "a/inner/x.mcap"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("rosbag2_bagfile_information: {}" if name == "a/metadata.yaml" else "driver: me")
    (tmp_path / "loose/circle").symlink_to(tmp_path)
    assert list(find_bags([tmp_path])) == ["a", "a__inner__x.mcap", "loose__1.BAG", "loose__2.bag.active", "run"]
    assert list(find_bags([tmp_path / "run", tmp_path / "run/"])) == ["run"]
    for path, why in ((tmp_path / "gone", "does not exist"), (Path(__file__).parent, "found no bag")):
        with pytest.raises(InputError, match=why):
            find_bags([path])


def test_bag_prints_the_same_summary_and_leaves_the_images_out(done, settings, tmp_path, capsys):
    command = "bag", done.bags / "monday/walk", "--output", tmp_path / "out", "--no-pictures"
    assert cli(*command) == 1
    assert cli(*command, *settings) == 0
    lines = [f"{heading:9} {text}" for heading, text in summary(done.output / "monday__walk")["overview"]]
    assert capsys.readouterr().out.splitlines()[: len(lines)] == lines
    assert {"people", "closest"} <= {line.split()[0] for line in lines}
    written = read_bag(tmp_path / "out")
    assert ("/fused/image" in written, "/tracks/points" in written) == (False, True)


def test_a_bag_that_a_killed_run_unpacked_is_removed(tmp_path, monkeypatch, caplog):
    bag = write_bag(tmp_path / "in", [(EPOCH, "/cam/image_raw", np.zeros((8, 8), np.uint8))], compression="FILE")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = f"import os, pathlib, {BagFiles.__module__} as x; held = x.BagFiles(pathlib.Path('in')); os._exit(9)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    assert list(tmp_path.glob(".partial*/work/0"))
    BagFiles(bag).close()
    assert (list(tmp_path.glob(".partial*")), "which a killed run left" in caplog.text) == ([], True)


def test_a_dead_camera_is_named_also_at_a_lower_rate(settings, tmp_path, capsys):
    black = [(EPOCH + index * SECOND // 10, "/boson/image_raw", np.zeros((48, 64), np.uint8)) for index in range(30)]
    assert cli("survey", write_bag(tmp_path / "dead", black), "--output", tmp_path / "out", "--rate", 2, *settings) == 1
    assert "broken: dead: no pair was fused: the thermal camera" in capsys.readouterr().out


def test_a_full_disk_ends_the_survey_and_no_bag_is_blamed(done, settings, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    command = cli_command("survey", done.bags / "monday", "--output", tmp_path, *settings)
    run = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size, check=False)
    assert (run.returncode, "error: the disk is full" in run.stderr, "broken" in run.stdout) == (1, True, False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("option", "variable"), [("local", ""), ("", ""), ("auto", "local")])
def test_ray_is_never_asked_to_start_a_cluster(option, variable, done, settings, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setitem(sys.modules, "ray", None)  # so that a broken guard cannot start one either
    assert cli("survey", done.bags, "--output", tmp_path, "--ray", option, *settings) == 1
    assert "must be the address of a running cluster" in capsys.readouterr().err


def test_a_ray_job_that_asks_for_no_gpu_runs_on_the_cpu(done, settings, tmp_path, monkeypatch):
    jobs, gpus_asked_for = [], []

    @contextmanager
    def cluster(_address, _cores, gpus):
        gpus_asked_for.append(gpus)
        with ThreadPoolExecutor(1) as threads:
            yield lambda job: threads.submit(lambda: jobs.append(job) or "not run")

    monkeypatch.setattr(workers, "cluster", cluster)
    for device in ("auto", "cuda"):
        cli("survey", done.bags / "monday", "--output", tmp_path, "--ray", "auto", "--device", device, *settings)
    assert [job.parameters.changed(job.resources).detector.device for job in jobs] == ["cpu", "cuda"]
    assert gpus_asked_for == [0, 1]
