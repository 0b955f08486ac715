"""False alarms that training finds by itself, and people whom it lays on the road."""

import numpy as np
import pytest
import torch

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.crops import CropSampler
from cascade_fusion_ros.tools.training.data import Scene, Scenes
from cascade_fusion_ros.tools.training.lying_people import in_full_view, lay_down
from cascade_fusion_ros.tools.training.mining import is_false_alarm, mine_false_alarms

PERSON, POST = Box("person", 100, 200, 130, 290), Box("person", 400, 220, 410, 260)


def road():
    thermal = np.full((480, 640), 40, np.uint8)
    thermal[200:290, 100:130], thermal[220:260, 400:410] = 180, 255
    return Scene(np.dstack([thermal] * 3), thermal, [PERSON])


class GullibleDetector(torch.nn.Linear):
    """A detector that sees a person in each thing as warm as the post or as the person."""

    def answer(self, batch):
        rows = [[0, 0, 1, 1, 0, 0]]
        for level in (180, 255):
            y, x = torch.nonzero((batch["thermal"][0, 0] * 255).round() == level).T
            if len(x) > 100:
                (left, right), (top, bottom) = ((each.min(), each.max() + 1) for each in (x, y))
                rows.append([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0.4, 1])
        return torch.tensor([rows], dtype=torch.float32)


def test_false_alarms_are_found_where_they_are_and_crops_are_cut_around_them(tmp_path):
    write_image(tmp_path / "thermal/a.png", road().thermal)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text(f"0 {115 / 640} {245 / 480} {30 / 640} {90 / 480}\n")
    sets, rng = find_sets(tmp_path, single=True), np.random.default_rng(0)
    config = load_config("night", {"alarm_share": 1, "variation.large_crops": 0})
    sampler = CropSampler(sets, Scenes(sets, None, 640), {}, config)

    alarms = mine_false_alarms(GullibleDetector(1, 1), sampler, 20, rng)
    assert len(alarms) > 3
    assert all(alarm.box[1:5] == pytest.approx(POST[1:5], abs=2) for alarm in alarms)
    assert all(crop["images"].max() == 255 for crop in sampler(rng, 10, alarms))


def test_a_confident_alarm_is_learnt_from_only_where_nobody_is_labelled():
    highest, scene = POST._replace(score=0.8), road()
    assert is_false_alarm(POST._replace(score=0.3), scene)
    assert not is_false_alarm(highest, scene)
    assert is_false_alarm(highest, scene._replace(boxes=[]))
    assert not is_false_alarm(highest, scene._replace(boxes=[], ignored=[Box("", 380, 200, 500, 300)]))


def test_a_person_is_laid_on_the_road_in_both_cameras_and_a_decoy_gets_no_label():
    scene, rng, labelled, decoys = road(), np.random.default_rng(0), 0, 0
    for _ in range(30):
        laid, position = lay_down(scene, PERSON, rng)
        assert np.array_equal(laid.visible[..., 0], laid.thermal)
        if len(laid.people) == 2:
            y, x = np.nonzero(laid.thermal > scene.thermal.astype(int) + 70)
            assert [x.mean(), y.mean()] == pytest.approx(np.reshape(position[1:5], (2, 2)).mean(0), abs=3)
            assert position.xywh[2] > 1.5 * position.xywh[3]
            labelled += 1
        elif position != PERSON:
            decoys += 1
    assert min(labelled, decoys) > 5
    assert np.array_equal(scene.thermal, road().thermal)


def test_only_whole_near_people_are_laid_down():
    behind, apart = PERSON._replace(left=120, right=150), PERSON._replace(left=500, right=530)
    assert in_full_view([PERSON, behind, apart, POST]) == [apart]
