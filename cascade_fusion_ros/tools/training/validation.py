"""Runs a detector that is in training on whole frames: to validate it, and to label frames that have no labels."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import resize
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.inference.letterbox import canvas_for, non_max_suppression
from cascade_fusion_ros.networks.drive import measure_scene
from cascade_fusion_ros.networks.operators import luma, tensor_size
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.evaluation.precision import NMS_THRESHOLD, SCORE_THRESHOLD, Precision
from cascade_fusion_ros.tools.training.adapter import AdapterObjective, NightObjective
from cascade_fusion_ros.tools.training.crops import CLASSES, DETECTOR_SIDE
from cascade_fusion_ros.tools.training.data import Batch, Scene, from_image
from cascade_fusion_ros.tools.training.drive import DriveObjective

_STOCK_LABEL_SCORE, _TEACHER_LABEL_SCORE = 0.35, 0.5  # A detection above this becomes a pseudo-label.
_TEACHER_SIDE = 960  # pixels; a teacher that sees the image enlarged finds more of the small people
_DRIVE_STRIDE = 32
_POINTS_TOLERANCE, _FALSE_ALARM_TOLERANCE = 1.0, 0.25  # A smaller change for the worse gives no warning.


def _whole_frame(scene: Scene, detector: YoloV5, long_side: int = DETECTOR_SIDE) -> Batch:
    """Both images, stretched to the nearest size that the detector takes. Training crops are stretched as much."""
    size = canvas_for(scene.size, long_side, max(detector.stride, _DRIVE_STRIDE))
    device = next(detector.parameters()).device
    visible, thermal = (from_image(resize(x.copy(), size))[None].to(device) for x in (scene.visible, scene.thermal))
    return {"visible": visible, "thermal": thermal, "scene": measure_scene(luma(visible), thermal)}


def _boxes(rows: Tensor, frame: Batch, scene: Scene, min_score: float) -> list[Box]:
    classes, (width, height) = dict(enumerate(CLASSES[: rows.shape[2] - 5])), tensor_size(frame["visible"])
    found = non_max_suppression(rows.flatten(0, 1).cpu().numpy(), classes, (width, height), min_score, NMS_THRESHOLD)
    return [box.scaled(scene.size[0] / width, scene.size[1] / height) for box in found]


@torch.no_grad()
def pseudo_label(objective: nn.Module, scene: Scene) -> list[Box]:
    """The confident detections of an adapter's teacher or, for `drive`, those in either camera or the fused image."""
    if isinstance(objective, NightObjective):
        assert objective.teacher is not None
        frame = _whole_frame(scene, objective.stock, _TEACHER_SIDE)
        return _boxes(objective.teacher(*objective.inputs(frame)), frame, scene, _TEACHER_LABEL_SCORE)
    assert isinstance(objective, DriveObjective)
    assert objective.detector is not None
    frame = _whole_frame(scene, objective.detector)
    visible, thermal = frame["visible"], frame["thermal"]
    images = torch.cat([visible, thermal.expand_as(visible), objective.network(visible, thermal)[0]])
    return _boxes(objective.detector(images.flip(1)), frame, scene, _STOCK_LABEL_SCORE)


@torch.no_grad()
def detect(objective: nn.Module, scene: Scene) -> list[Box]:
    """Every detection that counts towards average precision."""
    if isinstance(objective, AdapterObjective):
        frame = _whole_frame(scene, objective.stock)
        return _boxes(objective.answer(frame), frame, scene, SCORE_THRESHOLD)
    assert isinstance(objective, DriveObjective)
    assert objective.detector is not None
    frame = _whole_frame(scene, objective.detector)
    fused = objective.network(frame["visible"], frame["thermal"])[0]
    return _boxes(objective.detector(fused.flip(1)), frame, scene, SCORE_THRESHOLD)


def detection_figures(objective: nn.Module, scenes: Iterable[Scene], classes: Iterable[str]) -> dict[str, float]:
    """AP50 for each labelled class, and the recall and false alarms for people at the default score threshold."""
    results = [(scene.boxes or [], detect(objective, scene), scene.ignored) for scene in scenes]
    if not results:
        return {}
    labels, found, ignored = zip(*results, strict=True)
    precisions = {name: Precision(labels, found, name, ignored) for name in classes}
    figures = {f"{name}_AP50": x.ap50 for name, x in precisions.items() if x.objects.any()}
    people = precisions["person"].at_threshold(DetectorSettings().score_threshold)
    if "recall" in people:
        figures["person_recall"] = people["recall"]
    return figures | {"false_alarms_per_frame": people["false_alarms"]}


def compared_figures(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, bool]:
    """The figures by which a run is judged, and whether each got worse. The loss serves where nothing is labelled."""
    change = {name: after[name] - before[name] for name in after.keys() & before.keys()}
    if "false_alarms_per_frame" not in change:
        return {"loss": change["loss"] > 0}
    in_points = ["person_AP50", "person_recall"]
    worse = {name: change[name] < -_POINTS_TOLERANCE for name in in_points if name in change}
    # Some more false alarms are the usual price of a higher recall, and AP50 judges that trade.
    recall_rose = change.get("person_recall", 0) > _POINTS_TOLERANCE
    worse["false_alarms_per_frame"] = change["false_alarms_per_frame"] > _FALSE_ALARM_TOLERANCE and not recall_rose
    return worse
