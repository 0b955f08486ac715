"""Looking for the detector's own false alarms, so that the next epoch cuts crops around them."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from tqdm import tqdm

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.inference.letterbox import suppress
from cascade_fusion_ros.tools.training.augment import unvaried
from cascade_fusion_ros.tools.training.crops import Alarm, CropSampler
from cascade_fusion_ros.tools.training.data import Scene, touches
from cascade_fusion_ros.tools.training.night import AdapterObjective

log = logging.getLogger(__name__)

_LEAST_SCORE = 0.03
_MOST_IN_VIEW = 3
_SURE_SCORE = 0.5  # where others are labelled, a louder one is more likely somebody whom the labels missed
_CLEAR_SCORE = 0.7  # which false alarms hardly reach


def is_false_alarm(box: Box, scene: Scene) -> bool:
    if scene.people and box.score > _SURE_SCORE:
        return False
    return not any(touches(box, other) for other in (*scene.people, *scene.ignored))


def warn_of_people(alarms: Sequence[Alarm]) -> None:
    """Of alarms in frames that are said to show nobody."""
    if places := sorted({alarm.source.name for alarm in alarms if alarm.box.score > _CLEAR_SCORE}):
        log.warning(
            "%d frames of --nobody seem to show a person, whom the detector is now taught to miss; look at %s",
            len(places), "; ".join(places[:3]),
        )  # fmt: skip


@torch.no_grad()
def find_alarms(objective: AdapterObjective, sampler: CropSampler, views: int, rng: Generator) -> list[Alarm]:
    device, alarms = next(objective.parameters()).device, []
    for _ in tqdm(range(views), "looking for false alarms", unit="view", leave=False, mininterval=1):
        cut = sampler.survey(rng)
        batch = unvaried({name: x[None].to(device) for name, x in sampler.render(cut).items()})
        rows = objective.answer(batch)[0].cpu().numpy()
        found = suppress(rows, {0: "person"}, (cut.side, cut.side), _LEAST_SCORE, overlap=0.2)
        false = [box for box in map(cut.in_scene, found) if is_false_alarm(box, cut.scene)]
        alarms += [Alarm(cut.source, box, float(np.abs(cut.view[1, 1]))) for box in false[:_MOST_IN_VIEW]]
    return alarms
