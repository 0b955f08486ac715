from xml.etree import ElementTree

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.datasets.pairs import load_pair
from cascade_fusion_ros.tools.datasets.writer import Example, Novelty, write_set

from support import find_pairs, scene

NAME = 'cone <"&">'
IGNORED = [Box(NAME, 50, 10, 60, 30)]
BOXES = [Box(NAME, 1.5, 2, 30, 40)], []


def write(folder):
    with write_set(folder, [NAME]) as writer:
        for seed, boxes in enumerate(BOXES):
            visible, thermal = scene(seed)
            writer.add(Example(seed, {"visible": visible, "thermal": thermal}, visible, boxes, IGNORED))


def test_a_written_set_reads_back_as_it_was(tmp_path):
    write(tmp_path / "set")
    for seed, (files, boxes) in enumerate(zip(find_pairs(tmp_path / "set", "train"), BOXES, strict=True)):
        pair = load_pair(files)
        assert (pair.boxes, [box[1:5] for box in pair.ignored]) == (boxes, [IGNORED[0][1:5]])
        assert all(map(np.array_equal, (pair.visible, pair.thermal), scene(seed)))


def test_the_xml_has_what_cvat_reads(tmp_path):
    write(tmp_path / "set")
    root = ElementTree.parse(tmp_path / "set/annotations.xml").getroot()
    assert [name.text for name in root.iterfind("meta/task/labels/label/name")] == [NAME]
    names = sorted(path.name for path in (tmp_path / "set/images").iterdir())
    assert [(int(x.get("id")), x.get("name")) for x in root.iterfind("image")] == list(enumerate(names))
    assert root.find("image/box").attrib.keys() >= {"label", "xtl", "ytl", "xbr", "ybr", "occluded"}


def test_a_distant_walker_is_new_but_noise_and_exposure_are_not():
    rng, is_new = np.random.default_rng(0), Novelty()
    street = np.kron(rng.integers(20, 150, (12, 16)), np.ones((40, 40)))

    def frame(left, gain=1.0):
        image = street * gain + rng.normal(0, 8, street.shape)
        image[200:236, left : left + 14] = 200 * gain
        return image.clip(0, 255).astype(np.uint8)

    assert [is_new(frame(*x)) for x in ((100,), (100,), (100, 1.2), (115,))] == [True, False, False, True]
