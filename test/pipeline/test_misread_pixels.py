"""What tone mapping and bit depth mean for the people that the pipeline finds."""

import numpy as np
import pytest

from cascade_fusion_ros import Pipeline

from support import difference

FIXED = {"window_low": 28000, "window_high": 30550}


def counts(thermal, seed=0):
    return np.random.default_rng(seed).normal(28000 + 10.0 * thermal, 3).round().astype(np.uint16)


def people(pipeline, visible, thermal):
    pipeline.reset()
    return len(pipeline.process(visible, thermal).detections)


@pytest.mark.parametrize("adapter", [{}, {"adapter": "none"}], ids=["two streams", "stock"])
def test_sky_and_borders_hide_nobody(weights, night_pair, adapter):
    common = {"weights": weights, "device": "cpu", "classes": ["person"], "threads": 1, **adapter}
    following, (visible, thermal) = Pipeline(**common), night_pair
    sky, border = counts(thermal), counts(thermal)
    sky[:130] -= 3000
    border[:130] = 65535
    expected = people(Pipeline(**common, thermal=FIXED), visible, sky)
    assert min(people(following, visible, image) for image in (sky, border)) >= expected > 0


def test_a_torn_frame_does_not_dim_the_next(night_pair):
    visible, thermal = night_pair
    pipeline, torn = Pipeline(device="cpu"), counts(thermal, 1)
    torn[300:] = np.random.default_rng(0).integers(0, 16384, torn[300:].shape)
    before, _, after = (pipeline.process(visible, image).fused for image in (counts(thermal), torn, counts(thermal)))
    assert difference(before, after).max() <= 1


def test_swapped_bytes_and_twelve_bits_give_the_same_image(day_pair):
    visible, thermal = day_pair[0].astype(np.uint16), counts(day_pair[1])
    full = Pipeline(device="cpu").process(visible * 257, thermal)
    misread = Pipeline(device="cpu").process(visible * 16, thermal.byteswap())
    assert difference(misread.fused, full.fused).mean() < 1
    assert misread.notices
