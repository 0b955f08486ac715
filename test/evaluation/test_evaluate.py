import json
import shutil

import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.networks.adapter_file import adapter_path
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.tools.datasets.pairs import load_pair
from cascade_fusion_ros.tools.evaluation import image_metrics
from cascade_fusion_ros.tools.evaluation.precision import NMS_THRESHOLD, SCORE_THRESHOLD, Precision, gain_interval

from support import cli, find_pairs, shared, write_pairs


def test_metrics_match_the_reference_code():
    for case in json.loads(shared("reference/metrics.json").read_text()):
        paths = case["visible"], case["visible"].replace("visible", "thermal")
        visible, thermal = (cv2.cvtColor(cv2.imread(str(shared(path))), cv2.COLOR_BGR2GRAY) for path in paths)
        fused = (
            np.maximum(visible, thermal)
            if case["fused"] == "max"
            else ((visible.astype(int) + thermal) // 2).astype(np.uint8)
        )
        found = image_metrics.measure_image(*map(image_metrics.ImageStatistics, (visible, thermal, fused)))
        assert found == pytest.approx({name: case[name] for name in image_metrics.NAMES}, rel=0.005)


def test_flat_images_measure_zero():
    flat = image_metrics.ImageStatistics(np.zeros((40, 40), np.uint8))
    assert set(image_metrics.measure_image(flat, flat, flat).values()) == {0}


def test_average_precision_and_its_bootstrap():
    person, elsewhere = Box("person", 0, 0, 10, 20), Box("person", 50, 0, 60, 20, 0.8)
    labels = [[person], [person], []] * 5
    found = Precision(labels, [[person._replace(score=0.9)], [person._replace(score=0.7)], [elsewhere]] * 5, "person")
    assert found.ap50 == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)
    assert found.resampled(np.ones(15, int)) == pytest.approx(found.ap50)
    assert found.resampled(np.array([2, 1, 0] * 5)) == 100
    nothing = Precision(labels, [[]] * 15, "person")
    assert gain_interval(found, [nothing, found]) == (0, 0)
    low, high = gain_interval(found, [nothing])
    assert low < found.ap50 < high


def test_rows_json_and_what_is_left_out(tmp_path, capsys, caplog):
    data = write_pairs(tmp_path / "data", 4, names=("VIS", "Ir"))
    shutil.copytree(data / "VIS", tmp_path / "other")
    (tmp_path / "other/3.png").unlink()
    (data / "Ir/2.png").write_bytes(b"")
    assert cli("evaluate", data, "--model", "drive", "--model", "paper", "--fused", tmp_path / "other", "--json") == 0
    rows = json.loads(capsys.readouterr().out)
    assert list(rows) == ["visible", "thermal", "max", "mean", "drive", "paper", "fused"]
    assert rows["fused"] == rows["visible"]
    assert rows["drive"]["pairs"] == 2
    assert "Ir/2.png" in caplog.text
    assert "no image for" in caplog.text


def test_the_report_shows_who_was_lost_and_keeps_names_as_text(tmp_path, weights, capsys):
    data = tmp_path / "<b>data"
    for folder, suffix in (("visible", "png"), ("thermal", "png"), ("labels", "txt")):
        (data / folder).mkdir(parents=True)
        shutil.copyfile(shared(f"data/train/msrs/{folder}/00218D.{suffix}"), data / folder / f"<script>.{suffix}")
    (tmp_path / "blank").mkdir()
    cv2.imwrite(str(tmp_path / "blank/<script>.png"), np.zeros((480, 640), np.uint8))
    model = tmp_path / "$\\oops$.safetensors"
    load_model("drive").save(model)
    assert (
        cli(
            "evaluate",
            data,
            "--model",
            model,
            "--fused",
            tmp_path / "blank",
            "--weights",
            weights,
            "--report",
            tmp_path / "report",
        )
        == 0
    )
    assert "AP50:95" in capsys.readouterr().out
    page = (tmp_path / "report/index.html").read_text()
    assert "<figcaption>&lt;script&gt;</figcaption>" in page.partition("What fused lost")[2]
    assert "<script>" not in page
    assert "<b>" not in page


def test_the_report_shows_misses_and_false_positives(tmp_path, weights):
    data = copy_frame(tmp_path / "set", ("thermal", "labels"))
    (data / "labels/00218D.txt").write_text("0 0.1 0.1 0.05 0.1")  # in the sky, and the real people are not labelled
    assert cli("evaluate", data, "--weights", weights, "--report", tmp_path / "report") == 0
    _, lost, missed, false = (tmp_path / "report/index.html").read_text().partition("What night lost")[2].split("<h3>")
    assert (lost.count("<img"), missed.count("<img")) == (0, 1)
    assert false.count("<img") >= 1


def copy_frame(root, folders):
    for folder in folders:
        (source,) = shared(f"data/train/msrs/{folder}").glob("00218D.*")
        (root / folder).mkdir(parents=True)
        shutil.copyfile(source, root / folder / source.name)
    return root


def test_each_adapter_is_a_row_that_scores_what_the_pipeline_finds(tmp_path, weights, capsys):
    data = copy_frame(tmp_path, ("visible", "thermal", "labels"))
    file = str(adapter_path("night"))
    assert cli("evaluate", data, "--weights", weights, "--adapter", "auto", "--adapter", file, "--json") == 0
    rows = json.loads(capsys.readouterr().out)
    assert list(rows) == ["visible", "thermal", "max", "mean", "drive", "night", file]
    pair = load_pair(find_pairs(data)[0])
    for row, adapter in (("drive", "none"), ("night", "auto")):
        pipeline = Pipeline(weights, adapter=adapter, score_threshold=SCORE_THRESHOLD, nms_threshold=NMS_THRESHOLD)
        found = pipeline.process(pair.visible, pair.thermal).detections
        assert rows[row]["AP50:95"] == pytest.approx(Precision([pair.boxes], [found], "person").ap50_95)
    night = rows["night"]
    assert night["AP50:95"] != rows["drive"]["AP50:95"]
    assert (night["VIF"], night["faded"]) == (rows["drive"]["VIF"], rows["drive"]["faded"])
    assert night["gain:drive"] == night["AP50"] - rows["drive"]["AP50"]
    assert (night[f"gain_low:{file}"], night[f"gain_high:{file}"]) == (0, 0)


def test_a_set_with_one_camera(tmp_path, weights, capsys):
    data = copy_frame(tmp_path, ("thermal", "labels"))
    assert cli("evaluate", data, "--weights", weights, "--compare", "night", "thermal") == 0
    images, found, comparisons = (
        [line.split() for line in table.splitlines()] for table in capsys.readouterr().out.split("\n\n")
    )
    assert "VIF" not in images[0]
    assert [line[0] for line in found[2:]] == ["thermal", "drive", "night"]
    assert comparisons[2][:2] == ["night", "thermal"]
    for option, cause in (
        (("--compare", "drive", "max"), "two different rows"),
        (("--fault", "thermal-black"), "pairs"),
    ):
        assert cli("evaluate", data, *option) == 1
        assert cause in capsys.readouterr().err
