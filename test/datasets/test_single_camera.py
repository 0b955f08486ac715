import numpy as np
import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.datasets.pairs import load_pair


@pytest.mark.parametrize(("camera", "other"), [("visible", "thermal"), ("thermal", "visible")])
def test_a_set_with_one_camera_is_found_only_when_asked_for(tmp_path, camera, other):
    write_image(tmp_path / camera / "a.png", np.full((100, 200), 90, np.uint8))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 .5 .5 .2 .5")
    ((files,),) = find_sets(tmp_path, "train", single=True)
    sample = load_pair(files)
    assert (getattr(files, other), getattr(sample, other)) == (None, None)
    assert getattr(sample, camera).shape[:2] == (100, 200)
    assert sample.boxes[0][1:5] == pytest.approx((80, 25, 120, 75))
    with pytest.raises(InputError, match="holds no pairs"):
        find_sets(tmp_path)
