"""Knowledge distillation: losses that hold a student detector to a teacher's answers. They need no labels.

Rows are the head's output, (centre x, centre y, width, height, objectness, class scores...), and the two networks'
rows belong to the same anchors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5_layout import MERGE_LAYER
from cascade_fusion_ros.tools.training.detection_loss import class_scores, in_ignored_region, iou

RIDGE = 1e-3  # regularises the projection of the student's features, as a fraction of their mean variance
BACKGROUND_IOU, PERSON_IOU = 0.1, 0.5  # with the nearest labelled person; between them, a row may be either
FEATURE_MAPS = 3  # The last map, at stride 32, has too few cells in a batch to fit a projection to.


@contextmanager
def recorded_features(network: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the feature maps of a forward pass: that of the merged streams, and then those that the head reads."""
    assert isinstance(network, TwoStream)
    features: list[Tensor] = []

    def record(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        features.extend(inputs)

    after_merge = network.visible[MERGE_LAYER + 1]
    with after_merge.register_forward_pre_hook(record), network.head.register_forward_pre_hook(record):
        yield features


def answer_loss(rows: Tensor, teacher_rows: Tensor, temperature: float = 1) -> Tensor:
    """The Kullback-Leibler divergence of the person scores, plus an IoU loss weighted by the teacher's score."""
    teacher_scores = class_scores(teacher_rows)[..., 0]
    logits, teacher_logits = (x.logit() / temperature for x in (class_scores(rows)[..., 0], teacher_scores))
    target, cross_entropy = teacher_logits.sigmoid(), functional.binary_cross_entropy_with_logits
    divergence = cross_entropy(logits, target, reduction="sum") - cross_entropy(teacher_logits, target, reduction="sum")
    centres, sizes = teacher_rows[..., :2], teacher_rows[..., 2:4]
    overlap = iou(torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2), rows)
    return (temperature * divergence + (teacher_scores * (1 - overlap)).sum() / 2) / len(rows)


def corrected_by_labels(teacher_rows: Tensor, rows: Tensor, boxes: Tensor) -> Tensor:
    """The teacher's rows, but the student's own wherever it has moved from the teacher towards the labels.

    So the teacher does not resist a higher score on a labelled person, or a lower one on the background. Where the
    labels say nothing, in an ignored region or beside a loosely drawn box, the teacher's answer stands.
    """
    rows = rows.detach()[..., : teacher_rows.shape[2]]
    overlap = (iou(boxes[:, :, None], teacher_rows[:, None]) * (boxes[..., 4:5] == 0)).amax(1)
    score_rose = (class_scores(rows) > class_scores(teacher_rows))[..., 0]
    background = (overlap < BACKGROUND_IOU) & ~in_ignored_region(boxes, teacher_rows)
    improved = torch.where(score_rose, overlap > PERSON_IOU, background)
    return torch.where(improved[..., None], rows, teacher_rows)


def feature_loss(features: Sequence[Tensor], teacher_features: Sequence[Tensor]) -> Tensor:
    """The fraction of the variance of the teacher's features that a linear map of the student's does not explain.

    The map is fitted to each batch by ridge regression, so it needs no training and suits any number of channels.
    """
    fractions = []
    with torch.autocast(features[0].device.type, enabled=False):
        for pair in list(zip(features, teacher_features, strict=True))[:FEATURE_MAPS]:
            cells = [x.permute(0, 2, 3, 1).flatten(0, 2).float() for x in pair]
            student, teacher = (x - x.mean(0) for x in cells)
            with torch.no_grad():
                covariance = student.T @ student
                covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-6)
                projection = torch.linalg.solve(covariance, student.T @ teacher)
            fractions.append((student @ projection - teacher).square().sum() / (teacher.square().sum() + 1e-6))
    return torch.stack(fractions).mean()
