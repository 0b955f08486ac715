"""The survey's page in a real browser, the review file that it saves, and surveys that release 0.3.0 stored."""

import json
import os
import shutil
import time
from pathlib import Path

import cv2
import pytest
from rosbags import rosbag2

from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.messages.wire import TRANSFORMS, new_message, standard_types, stored_header
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.datasets.pairs import load_pair
from cascade_fusion_ros.tools.survey.results import read_summary

from support import EPOCH, cli, read_bag, shared, write_bag

RELEASED = Path(__file__).with_name("release_0.3.0")  # made by that release from the synthetic drive
ODD = "<img src=x onerror=document.title=1> \"'<!--<script> #?%"
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *(
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1400,900",
    ),
)


@pytest.fixture(scope="module")
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver", reason="Selenium is not installed")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*CHROMIUM_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
        yield driver


class Page:
    def __init__(self, driver, downloads):
        self.driver, self._downloads = driver, downloads
        driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})

    def open(self, survey):
        """As in a browser that has never shown it."""
        self.driver.get((survey / "index.html").as_uri())
        # Chromium commits changes to the storage asynchronously, so a reload may still find the old marks.
        self.wait_for(self._reloads_without_marks)

    def _reloads_without_marks(self):
        self.driver.execute_script("localStorage.clear()")
        self.driver.refresh()
        return not self.count("article :checked")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element := self.find(selector))
        element.click()

    def count(self, selector="article:not([hidden])"):
        return self.driver.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def save(self):
        (path := self._downloads / "review.json").unlink(missing_ok=True)
        self.click("#save")
        self.wait_for(lambda: path.exists() and path.stat().st_size)
        return path

    def load(self, path):
        self.find("#file").send_keys(str(path))
        self.wait_for(lambda: path.name in self.find("#message").text)
        return self.find("#message").text


@pytest.fixture
def page(chromium, tmp_path):
    yield Page(chromium, tmp_path / "downloads")
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []


def with_odometry(source, target, speed_m_s):
    store = standard_types()
    with rosbag2.Writer(target, version=8) as writer:
        tf = writer.add_connection("/tf", TRANSFORMS, typestore=store)
        for topic, messages in read_bag(source).items():
            connection = writer.add_connection(topic, kind := messages[0][1].__msgtype__, typestore=store)
            for time_ns, message in messages:
                position = new_message("geometry_msgs/msg/Vector3", speed_m_s * (time_ns - EPOCH) / SECOND, 0, 0)
                rotation = new_message("geometry_msgs/msg/Quaternion", 0, 0, 0, 1)
                pose = new_message("geometry_msgs/msg/Transform", position, rotation)
                link = new_message(
                    "geometry_msgs/msg/TransformStamped", stored_header(time_ns, "odom"), "base_link", pose
                )
                writer.write(tf, time_ns - 1, store.serialize_cdr(new_message(TRANSFORMS, [link]), TRANSFORMS))
                writer.write(connection, time_ns, store.serialize_cdr(message, kind))


@pytest.fixture(scope="module")
def survey(tmp_path_factory, weights):
    """Of 4 s of real walkers at 10 Hz, surveyed at 5 Hz. The bag is in the folder `bags` beside it."""
    folder, video = tmp_path_factory.mktemp("review"), cv2.VideoCapture(str(shared("data/drives/groups/thermal.mp4")))
    frames = [video.read()[1][:252, :, 0].copy() for _ in range(150)][30::3]
    events = [(EPOCH + index * SECOND // 10, "/thermal/image_raw", frame) for index, frame in enumerate(frames)]
    (folder / "bags").mkdir()
    with_odometry(write_bag(folder / "plain", [(EPOCH, "/thermal/camera_info", None), *events]), folder / "drive", 0.5)
    (folder / "drive").rename(folder / "bags" / ODD)
    options = "--weights", weights, "--set", "input_size=320", "--set", "camera_height_m=1.5", "--rate", 5
    assert cli("survey", folder / "bags", "--output", folder / "report", *options) == 0
    return folder / "report"


def test_a_card_shows_one_moment_with_its_frames_time_and_speed(page, survey):
    summary = read_summary(survey / ODD)
    first = next(x for x in summary["people"] if x["id"] == summary["encounters"][0][0])
    assert (summary["frames"], len(summary["encounters"]) < len(summary["people"])) == (20, True)
    page.open(survey)
    card, moment = page.find("article").text, first["moment"]
    assert f"{moment['distance_m']:.1f} m away\n{ODD} at 0:{moment['time_s']:04.1f} · 2023-11-15 07:13:2" in card
    assert "vehicle 0.5 m/s" in card
    assert (page.driver.title, page.count("article input")) == ("Survey", len(summary["people"]))
    assert page.count("article:first-child .frames img") == 1 + len(first["frames"]) >= 3
    page.wait_for(lambda: page.find(".still img").get_property("naturalWidth") >= 336)
    assert page.find(".still img").get_attribute("src").endswith(first["still"])
    page.driver.execute_script("arguments[0].focus()", page.find(".frames a:not([href*=track_])"))
    assert page.find(".still img").get_attribute("src").endswith(first["frames"][0]["file"])


def test_marks_are_saved_loaded_and_become_training_frames(page, survey, tmp_path, capsys):
    page.open(survey)
    page.click("article input")
    track = int(page.find("article input").get_attribute("value"))
    page.wait_for(lambda: page.driver.refresh() or page.count("article :checked"))
    review = page.save().rename(tmp_path / "marks.json")
    content = json.loads(review.read_text())
    (bag,) = content["bags"]
    assert (content["format_version"], bag["marks"]) == (1, [{"track": track, "verdict": "not a person"}])
    page.open(survey)
    assert (page.count("article :checked"), page.load(review)[-2:], page.count("article :checked")) == (0, "1.", 1)
    assert "not a review file" in page.load(survey / ODD / "summary.json")

    assert cli("extract", "--review", review, "--output", tmp_path / "set") == 0
    frames, people = {frame["stamp_ns"]: frame["boxes"] for frame in bag["frames"]}, 0
    (samples,) = find_sets(tmp_path / "set", single=True)
    for sample in samples:
        pair, boxes = load_pair(sample), frames[sample.thermal.stem.partition("_")[2]]
        for box in boxes:
            near = [x for x in pair.boxes if max(abs(a - b) for a, b in zip(x[1:5], box[1:5], strict=True)) < 4]
            assert not (near and box[0] == track)
            people += bool(near)
    assert people >= len(samples) >= 2

    moved = shutil.copytree(survey.parent / "bags", tmp_path / "moved")
    review.write_text(json.dumps(content | {"bags": [bag | {"path": str(tmp_path / "gone" / ODD)}]}), "utf-8-sig")
    assert cli("extract", "--review", review, "--output", tmp_path / "again") == 1
    assert "name the folder that now holds the marked bags" in capsys.readouterr().err
    assert cli("extract", moved, "--review", review, "--output", tmp_path / "again") == 0
    assert cli("extract", survey.parent / "plain", "--review", review, "--output", tmp_path / "set", "--add") == 1
    assert "has its frames already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "not written by"),
        ('{"format": "cascade-fusion review", "format_version": 2}', "format version 2"),
        ('{"format": "cascade-fusion review", "format_version": 1, "bags": [{}]}', "bags.0.name"),
        ('{"format": "cascade-fusion review", "format_version": 1, "bags": []}', "has no marks"),
    ],
)
def test_a_bad_review_is_refused_with_its_cause(content, cause, tmp_path, capsys):
    (tmp_path / "review.json").write_text(content)
    assert cli("extract", "--review", tmp_path / "review.json", "--output", tmp_path / "set") == 1
    assert (cause in capsys.readouterr().err, (tmp_path / "set").exists()) == (True, False)


def stored_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_survey_of_release_0_3_0_opens_whole_and_unchanged(page, tmp_path):
    report = shutil.copytree(RELEASED, tmp_path / "report")
    assert cli("survey", "--output", report) == 0
    assert stored_files(report / "drive") == stored_files(RELEASED / "drive")
    page.open(report)
    assert (page.count("article input"), 1 < page.count() < 12) == (12, True)
    assert "2.3 m away\ndrive at 0:02.9 · 2023-11-15 07:13:23" in page.find("article").text
    page.click("article input")
    assert json.loads(page.save().read_text())["bags"][0]["parameters"]["camera_height_m"] == 1.5


def test_a_second_run_keeps_the_results_of_release_0_3_0(tmp_path, weights, capsys, caplog):
    report, bag = shutil.copytree(RELEASED, tmp_path / "report"), tmp_path / "drive"
    ((name, state),) = json.loads((report / "drive/summary.json").read_text())["bag_files"].items()
    bag.mkdir()
    (bag / "metadata.yaml").write_text("rosbag2_bagfile_information: {}")
    (bag / name).write_bytes(bytes(state["bytes"]))
    os.utime(bag / name, (state["modified_s"],) * 2)
    command = "survey", bag, "--output", report, "--weights", weights, "--set", "camera_height_m=1.5"
    assert (cli(*command), "keeping the results of release 0.3.0" in caplog.text) == (0, True)
    assert cli(*command, "--rate", 5, "--score-threshold", 0.5) == 1
    assert "other settings (score_threshold, rate); pass --overwrite" in capsys.readouterr().err
    assert stored_files(report / "drive") == stored_files(RELEASED / "drive")


def test_results_that_cannot_be_read_are_named_and_the_rest_are_shown(tmp_path, capsys):
    for name in ("edited", "future", "resaved"):
        shutil.copytree(RELEASED / "drive", tmp_path / name)
    table, summary = ((RELEASED / "drive" / name).read_text() for name in ("tracks.csv", "summary.json"))
    (tmp_path / "edited/tracks.csv").write_text(table.replace(",", ";"))
    (tmp_path / "resaved/tracks.csv").write_text(table, "utf-8-sig")
    (tmp_path / "future/summary.json").write_text(summary.replace('"format_version": 1', '"format_version": 3'))
    assert cli("survey", "--output", tmp_path) == 1
    printed = capsys.readouterr().out
    assert ("by a spreadsheet" in printed, "a later release" in printed, "resaved" in printed) == (True, True, False)
    assert "./resaved/track_1.jpg" in (tmp_path / "index.html").read_text()


def write_long_survey(report, bags, count):
    """Bags with one person every 20 s, at 1 to 50 m. Every tenth is 1.5 s from a collision."""
    template = json.loads((RELEASED / "drive/summary.json").read_text())
    header = (RELEASED / "drive/tracks.csv").read_text().splitlines()[0]
    for name in bags:
        (report / name).mkdir(parents=True)
        shutil.copy(RELEASED / "drive/track_1.jpg", report / name)
        rows, people = [header], []
        for index in range(count):
            time_s, distance_m, collision_s = 20.0 * index, 1 + index % 50, None if index % 10 else 1.5
            metric = f"{distance_m},0,0,0,0,{distance_m},1,{collision_s or ''}"
            rows.append(f"{time_s},{EPOCH + int(time_s) * SECOND},{index},person,1,0.9,10,10,20,40,{metric},1")
            figures = {"id": index, "distance_m": distance_m, "time_to_collision_s": collision_s}
            people.append(template["people"][0] | dict.fromkeys(("first_s", "last_s", "nearest_s"), time_s) | figures)
        (report / name / "tracks.csv").write_text("\n".join(rows))
        summary = template | {"people": people, "seconds": 20 * count, "frames": 600 * count}
        (report / name / "summary.json").write_text(json.dumps(summary))
    assert cli("survey", "--output", report) == 0
    return report


def test_each_of_2000_encounters_can_be_reached_and_filtered(page, survey, tmp_path):
    page.open(survey)
    page.click("article input")
    other_survey = page.save().rename(tmp_path / "other.json")
    page.open(write_long_survey(tmp_path / "report", ["monday", "tuesday"], 1000))
    assert (page.count(), page.find("h3").text) == (2000, "1.5 s to collision, 1.0 m away")
    page.click("article:last-child input")
    page.wait_for(lambda: page.find("article:last-child img").get_property("naturalWidth"))

    page.find("#distance").send_keys("10")
    assert page.count() == 400
    page.click("#urgency [value='2']")
    assert page.count() == 40
    page.click("#bag [value='1']")
    assert (page.count(), page.count(".timeline:not([hidden])")) == (20, 1)
    assert page.find("#shown").text == "20 of 2000 shown"
    page.click("#order [value=time]")
    page.click("#urgency [value='1']")
    assert page.count() == 0
    page.click(".timeline:not([hidden]) .people a:last-of-type")  # this clears the filters that hide its encounter
    assert (page.count(), page.find("article:target").is_displayed()) == (1000, True)
    page.click("#marked")
    assert page.count() == 1

    assert "1 more belong to another survey" in page.load(other_survey)
    assert [bag["name"] for bag in json.loads(page.save().read_text())["bags"]] == ["tuesday", ODD]
