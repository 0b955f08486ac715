"""Detection losses that are a differentiable stand-in for average precision.

Each object needs a few well-placed boxes with a high score, and everything else a low score.
`rows` is the head's output for person and car, and `boxes` and `labelled` are as `CropSampler` gives them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cascade_fusion_ros.tools.training.crops import IGNORED

_KEEP_ROWS = 256


def iou(boxes: Tensor, rows: Tensor) -> Tensor:
    """IoU of corner boxes with the head's centre-and-size rows, broadcast."""
    left, top, right, bottom = boxes[..., :4].unbind(-1)
    x, y, width, height = rows[..., :4].unbind(-1)
    across = torch.minimum(right, x + width / 2) - torch.maximum(left, x - width / 2)
    down = torch.minimum(bottom, y + height / 2) - torch.maximum(top, y - height / 2)
    shared = across.relu() * down.relu()
    return shared / ((right - left) * (bottom - top) + width * height - shared + 1e-6)


def in_ignored_region(boxes: Tensor, rows: Tensor) -> Tensor:
    """Whether each row's centre lies in one of its crop's ignored regions."""
    left, top, right, bottom, kind = boxes[..., :5].split(1, dim=2)
    x, y = rows[:, None, :, 0], rows[:, None, :, 1]
    return ((kind == IGNORED) & (left < x) & (x < right) & (top < y) & (y < bottom)).any(1)


def class_scores(rows: Tensor) -> Tensor:
    return (rows[..., 4:5] * rows[..., 5:]).clamp(1e-6, 1 - 1e-4)


def _top_scores(values: Tensor, count: int) -> Tensor:
    return values.topk(min(count, values.shape[1]), dim=1).values.clamp(min=1e-6)


class _Match(NamedTuple):
    score: Tensor  # of the rows that are assigned to each box: (N, boxes, rows_per_box)
    overlap: Tensor  # of the same rows with their box
    weight: Tensor  # of each box
    alarms: Tensor  # the scores of the rows that overlap no box of their class, else 0: (N, rows, classes)
    alarm_weight: Tensor  # the weight of each class's false alarms


def _match(
    rows: Tensor, boxes: Tensor, labelled: Tensor, rows_per_box: int, background_iou: float, car_weight: float
) -> _Match:
    """Assign to each box the rows that best combine IoU and score, as in task-aligned assignment."""
    scores = class_scores(rows)
    classes = torch.arange(scores.shape[2], device=rows.device)
    in_class = (boxes[..., 4:5] == classes).float()
    class_weights = torch.where(classes == 0, 1, car_weight)
    images, own_class = torch.arange(len(rows), device=rows.device)[:, None], in_class.argmax(2)
    with torch.no_grad():
        overlap = iou(boxes[:, :, None], rows[:, None])
        chosen = (overlap.square().square() * scores.sqrt()[images, :, own_class]).topk(rows_per_box).indices
        nearest = torch.stack([(overlap * each[..., None]).amax(1) for each in in_class.unbind(2)], dim=2)
        ignored = in_ignored_region(boxes, rows)
    return _Match(
        scores[images[..., None], chosen, own_class[..., None]],
        iou(boxes[:, :, None], rows[images[..., None], chosen]),
        boxes[..., 5] * (in_class * class_weights).sum(2),
        scores * ((nearest < background_iou) & ~ignored[..., None]),
        labelled[:, : len(classes)] * class_weights,
    )


def detection_loss(rows: Tensor, boxes: Tensor, labelled: Tensor) -> Tensor:
    """The loss for a fusion model, which is trained through a frozen detector."""
    match = _match(rows, boxes, labelled, rows_per_box=4, background_iou=0.35, car_weight=1.3)
    # Bounded, so that people whom neither camera shows do not teach it to draw them.
    object_error = -(match.score + 0.02).log() + 2 * (1 - match.overlap)
    top = _top_scores(match.alarms, 32)
    alarms = -(top.sqrt() * (1 - top).log()).sum(1) / 4
    return ((match.weight * object_error.mean(2)).sum() + 1.5 * (match.alarm_weight * alarms).sum()) / (2 * len(rows))


def adapter_losses(rows: Tensor, boxes: Tensor, labelled: Tensor) -> dict[str, Tensor]:
    """The losses for the detector itself. A score learns to estimate its box's IoU, so the best box ranks first.

    `detection` penalises only the highest-scoring false alarms. `floor` penalises all of them, however low.
    """
    match = _match(rows, boxes, labelled, rows_per_box=6, background_iou=0.5, car_weight=0.6)
    target = match.overlap.detach()
    score_error = -(target * (match.score + 0.001).log() + (1 - target) * (1 - match.score).log())
    object_error = target.sqrt() * score_error + 3 * (1 - match.overlap)
    top = _top_scores(match.alarms, 96)
    alarms = -(top * (1 - top).log()).sum(1) / 6
    return {
        "detection": ((match.weight * object_error.mean(2)).sum() + 1.5 * (match.alarm_weight * alarms).sum())
        / (2 * len(rows)),
        "floor": -(match.alarm_weight * (-match.alarms).log1p().sum(1)).sum() / (2 * len(rows)),
    }


def keep_loss(rows: Tensor, stock_rows: Tensor, unlabelled: Tensor) -> Tensor:
    """For each image, how far the classes that it has no labels for are from the stock detector's answer.

    Here `rows` and `stock_rows` hold every class, and `unlabelled` is (N, classes).
    """
    class_weights = unlabelled[:, None]
    with torch.no_grad():
        highest = (torch.maximum(class_scores(rows), class_scores(stock_rows)) * class_weights).amax(2)
        chosen = highest.topk(min(_KEEP_ROWS, rows.shape[1])).indices[..., None].expand(-1, -1, rows.shape[2])
    rows, stock_rows = rows.gather(1, chosen), stock_rows.gather(1, chosen)
    score, target = class_scores(rows), class_scores(stock_rows)
    score_error = -(target * score.log() + (1 - target) * (1 - score).log()) * (score - target).abs().detach()
    corners = torch.cat(
        [stock_rows[..., :2] - stock_rows[..., 2:4] / 2, stock_rows[..., :2] + stock_rows[..., 2:4] / 2], dim=2
    )
    box_error = (target * class_weights).amax(2) * (1 - iou(corners, rows))
    return ((class_weights * score_error).sum((1, 2)) + box_error.sum(1)) / 12
