"""A loss on a frozen detector's output that asks what average precision asks.

Each object needs a few well-placed boxes with a high score, and everything else a low score.
"""

import torch
from torch import Tensor

_BEST = 4  # predictions that answer for each object
_CLASS_WEIGHTS = (1.0, 0.5)  # person, car
_BOX_WEIGHT = 2.0
_CLEAR_OF_OBJECTS = 0.35  # a prediction with less IoU than this is a false alarm
_FALSE_ALARM_WEIGHT = 1.5
_UNLABELLED_WEIGHT = 0.1  # an unlabelled pair may hold people whom the detector's guesses missed


def _overlap(boxes: Tensor, rows: Tensor) -> Tensor:
    """IoU of corner boxes with the head's centre-and-size rows, broadcast."""
    low = torch.maximum(boxes[..., :2], rows[..., :2] - rows[..., 2:4] / 2)
    high = torch.minimum(boxes[..., 2:4], rows[..., :2] + rows[..., 2:4] / 2)
    shared = _area((high - low).clamp(min=0))
    return shared / (_area(boxes[..., 2:4] - boxes[..., :2]) + _area(rows[..., 2:4]) - shared + 1e-6)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def detection_loss(rows: Tensor, boxes: Tensor, labelled: Tensor) -> Tensor:
    """`rows` is the head's output for person and car; `boxes` is as `DriveSampler` gives it."""
    scores = (rows[..., 4:5] * rows[..., 5:]).clamp(1e-6, 1 - 1e-4)
    total = rows.new_zeros(())
    for image in range(len(rows)):
        for index, class_weight in enumerate(_CLASS_WEIGHTS[: scores.shape[2]]):
            objects = boxes[image][boxes[image, :, 4] == index]
            score = scores[image, :, index]
            false = torch.ones_like(score)
            if len(objects):
                with torch.no_grad():
                    overlap = _overlap(objects[:, None], rows[image][None])
                    best = (overlap**4 * score.sqrt()).topk(_BEST, dim=1).indices
                    false = (overlap.amax(0) < _CLEAR_OF_OBJECTS).float()
                # Bounded, so that people whom neither camera shows do not teach it to draw them.
                missed = -(score[best] + 0.02).log()
                misplaced = 1 - _overlap(objects[:, None], rows[image][best])
                total = total + class_weight * (objects[:, 5] * (missed + _BOX_WEIGHT * misplaced).mean(1)).sum()
            loudest = (false * score).topk(32).values.clamp(min=1e-6)
            alarms = -(loudest.sqrt() * (1 - loudest).log()).sum() / _BEST
            trust = _UNLABELLED_WEIGHT + (1 - _UNLABELLED_WEIGHT) * labelled[image]
            total = total + class_weight * _FALSE_ALARM_WEIGHT * trust * alarms
    return total / (2 * len(rows))
