"""Running a detector in training on whole frames: for validation, and to label frames that have no labels."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import resize
from cascade_fusion_ros.inference.letterbox import canvas_for, suppress
from cascade_fusion_ros.networks.drive import measure_scene
from cascade_fusion_ros.networks.operators import from_image, luma, tensor_size
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.evaluation.precision import NMS_THRESHOLD, SCORE_THRESHOLD, Precision
from cascade_fusion_ros.tools.training.crops import CLASSES, DETECTOR_SIDE
from cascade_fusion_ros.tools.training.data import Scene
from cascade_fusion_ros.tools.training.drive import DriveObjective
from cascade_fusion_ros.tools.training.night import AdapterObjective

_GUESS_SCORE = 0.35
_DRIVE_STRIDE = 32


def _stretched(scene: Scene, detector: YoloV5) -> list[Tensor]:
    """Both images at the nearest size that the detector takes. Crops in training are stretched as much."""
    size = canvas_for(scene.size, DETECTOR_SIDE, max(detector.stride, _DRIVE_STRIDE))
    device = next(detector.parameters()).device
    return [from_image(resize(image.copy(), size))[None].to(device) for image in (scene.visible, scene.thermal)]


def _boxes(rows: Tensor, seen: Tensor, scene: Scene, score: float) -> list[Box]:
    classes, (width, height) = dict(enumerate(CLASSES[: rows.shape[2] - 5])), tensor_size(seen)
    found = suppress(rows.flatten(0, 1).cpu().numpy(), classes, (width, height), score, NMS_THRESHOLD)
    return [box.scaled(scene.size[0] / width, scene.size[1] / height) for box in found]


@torch.no_grad()
def guess_boxes(objective: DriveObjective, scene: Scene) -> list[Box]:
    """What the detector is sure of in either camera, or in the picture that training starts from."""
    assert objective.detector is not None
    visible, thermal = _stretched(scene, objective.detector)
    pictures = torch.cat([visible, thermal.expand_as(visible), objective.network(visible, thermal)[0]])
    return _boxes(objective.detector(pictures.flip(1)), visible, scene, _GUESS_SCORE)


@torch.no_grad()
def detect(objective: nn.Module, scene: Scene) -> list[Box]:
    """Everything that counts towards average precision."""
    if isinstance(objective, DriveObjective):
        assert objective.detector is not None
        visible, thermal = _stretched(scene, objective.detector)
        rows = objective.detector(objective.network(visible, thermal)[0].flip(1))
    else:
        assert isinstance(objective, AdapterObjective)
        visible, thermal = _stretched(scene, objective.stock)
        rows = objective.answer(
            {"visible": visible, "thermal": thermal, "scene": measure_scene(luma(visible), thermal)}
        )
    return _boxes(rows, visible, scene, SCORE_THRESHOLD)


def average_precision(objective: nn.Module, scenes: Iterable[Scene]) -> dict[str, float]:
    """AP50 for each class that the labels hold."""
    labels, found = [], []
    for scene in scenes:
        labels.append(scene.boxes or [])
        found.append(detect(objective, scene))
    present = {box.name for boxes in labels for box in boxes}
    return {f"{name}_AP50": Precision(labels, found, name).ap50 for name in CLASSES if name in present}
