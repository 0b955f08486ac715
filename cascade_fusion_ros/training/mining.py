"""Looking for the detector's own false alarms, so that the next epoch cuts crops around them."""

import numpy as np
import torch
from numpy.random import Generator
from tqdm import tqdm

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.inference.letterbox import suppress
from cascade_fusion_ros.training.augment import unvaried
from cascade_fusion_ros.training.crops import Alarm, CropSampler
from cascade_fusion_ros.training.data import Scene, touches
from cascade_fusion_ros.training.night import AdapterObjective

_LEAST_SCORE = 0.03
_MOST_IN_VIEW = 3
_SURE_SCORE = 0.5  # where others are labelled, a louder one is more likely somebody whom the labels missed


def is_false_alarm(box: Box, scene: Scene) -> bool:
    if scene.people and box.score > _SURE_SCORE:
        return False
    return not any(touches(box, other) for other in (*scene.people, *scene.ignored))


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
