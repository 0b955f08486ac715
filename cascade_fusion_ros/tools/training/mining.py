"""Hard negative mining: finds the detector's own false alarms, so that the next epoch takes crops around them."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from tqdm import tqdm

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.inference.letterbox import non_max_suppression
from cascade_fusion_ros.tools.training.adapter import AdapterObjective
from cascade_fusion_ros.tools.training.augment import without_augmentation
from cascade_fusion_ros.tools.training.crops import CropSampler, FalseAlarm
from cascade_fusion_ros.tools.training.data import Scene, overlaps

log = logging.getLogger(__name__)

_MIN_SCORE = 0.03
_NMS_IOU = 0.2
_MAX_ALARMS_PER_VIEW = 3
_UNLABELLED_PERSON_SCORE = 0.5  # Beside labelled people, a higher score is probably someone whom the labels missed.
_CERTAIN_PERSON_SCORE = 0.7  # False alarms hardly reach this.


def is_false_alarm(box: Box, scene: Scene) -> bool:
    if scene.people and box.score > _UNLABELLED_PERSON_SCORE:
        return False
    return not any(overlaps(box, other) for other in (*scene.people, *scene.ignored))


def warn_of_people(alarms: Sequence[FalseAlarm]) -> None:
    """Warn of confident detections among the alarms from frames that are said to show nobody."""
    if locations := sorted({alarm.source.name for alarm in alarms if alarm.box.score > _CERTAIN_PERSON_SCORE}):
        log.warning(
            "%d frames of --nobody seem to show a person, whom the detector is now taught to miss; look at %s",
            len(locations), "; ".join(locations[:3]),
        )  # fmt: skip


@torch.no_grad()
def mine_false_alarms(
    objective: AdapterObjective, sampler: CropSampler, views: int, rng: Generator
) -> list[FalseAlarm]:
    device, alarms = next(objective.parameters()).device, []
    for _ in tqdm(range(views), "mining false alarms", unit="view", leave=False, mininterval=1):
        window = sampler.mining_window(rng)
        batch = without_augmentation({name: x[None].to(device) for name, x in sampler.render(window).items()})
        rows = objective.answer(batch)[0].cpu().numpy()
        found = non_max_suppression(rows, {0: "person"}, (window.side, window.side), _MIN_SCORE, _NMS_IOU)
        false = [box for box in map(window.in_scene, found) if is_false_alarm(box, window.scene)]
        alarms += [
            FalseAlarm(window.source, box, float(np.abs(window.view[1, 1]))) for box in false[:_MAX_ALARMS_PER_VIEW]
        ]
    return alarms
