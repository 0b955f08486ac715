"""Running a detector in training on whole frames: for validation, and to label frames that have no labels."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import resize
from cascade_fusion_ros.evaluation.precision import NMS_THRESHOLD, SCORE_THRESHOLD, Precision
from cascade_fusion_ros.inference.letterbox import PADDING_GREY, Letterbox, canvas_for, suppress
from cascade_fusion_ros.networks.adapter_file import NO_HEAT, heat
from cascade_fusion_ros.networks.drive import measure_scene, warmth
from cascade_fusion_ros.networks.operators import from_image, luma
from cascade_fusion_ros.training.crops import CLASSES, DETECTOR_SIDE
from cascade_fusion_ros.training.data import Frame
from cascade_fusion_ros.training.drive import DriveObjective
from cascade_fusion_ros.training.night import AdapterObjective, NightObjective

_GUESS_SCORE = 0.35


class _View:
    """One frame at the detector's scale, on an objective's device."""

    def __init__(self, frame: Frame, objective: nn.Module, stride: int) -> None:
        self._letterbox = Letterbox(frame.size, canvas_for(frame.size, DETECTOR_SIDE, stride), DETECTOR_SIDE)
        self.visible, self.thermal = (
            from_image(resize(image.copy(), self._letterbox.inner))[None].to(next(objective.parameters()).device)
            for image in (frame.visible, frame.thermal)
        )
        self.grey = self.thermal.expand_as(self.visible)

    def pad(self, image: Tensor, value: float = PADDING_GREY / 255) -> Tensor:
        """The detector's input, from BGR or from one channel."""
        top, bottom, left, right = self._letterbox.margins
        padded = functional.pad(image.flip(1), (left, right, top, bottom), value=value)
        return padded.contiguous(memory_format=torch.channels_last)

    def boxes(self, rows: Tensor, score: float) -> list[Box]:
        classes = dict(enumerate(CLASSES[: rows.shape[2] - 5]))
        in_frame = self._letterbox.undo(rows.flatten(0, 1).cpu().numpy())
        return suppress(in_frame, classes, self._letterbox.image, score, NMS_THRESHOLD)


@torch.no_grad()
def guess_boxes(objective: DriveObjective, frame: Frame) -> list[Box]:
    """What the detector is sure of in either camera, or in the picture that training starts from."""
    assert objective.detector is not None
    view = _View(frame, objective, objective.detector.stride)
    pictures = torch.cat([view.visible, view.grey, objective.network(view.visible, view.thermal)[0]])
    return view.boxes(objective.detector(view.pad(pictures)), _GUESS_SCORE)


@torch.no_grad()
def detect(objective: nn.Module, frame: Frame) -> list[Box]:
    """Everything that counts towards average precision."""
    if isinstance(objective, DriveObjective):
        assert objective.detector is not None
        view = _View(frame, objective, objective.detector.stride)
        fused = objective.network(view.visible, view.thermal)[0]
        return view.boxes(objective.detector(view.pad(fused)), SCORE_THRESHOLD)
    assert isinstance(objective, AdapterObjective)
    view = _View(frame, objective, objective.stock.stride)
    if isinstance(objective, NightObjective):
        warm = warmth(view.thermal, measure_scene(luma(view.visible), view.thermal))
        enhanced = objective.drive(view.visible, view.thermal)[1]
        rows = objective.network(view.pad(enhanced), view.pad(heat(warm), NO_HEAT))
    else:
        rows = objective.network(view.pad(view.grey))
    return view.boxes(objective.labelled_rows(rows), SCORE_THRESHOLD)


def average_precision(objective: nn.Module, frames: Iterable[Frame]) -> dict[str, float]:
    """AP50 for each class that the labels hold."""
    labels, found = [], []
    for frame in frames:
        labels.append(frame.boxes or [])
        found.append(detect(objective, frame))
    present = {box.name for boxes in labels for box in boxes}
    return {f"{name}_AP50": Precision(labels, found, name).ap50 for name in CLASSES if name in present}
