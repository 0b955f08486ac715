import numpy as np
import pytest

from cascade_fusion_ros.cameras.bit_depth import BitDepth

from support import scene

IMAGE = scene(size=(320, 240))[0]


def raw(bits, exposure=1.0):
    """As a sensor gives it, with noise in its lowest bit."""
    noise = np.random.default_rng(0).uniform(0, 4, IMAGE.shape)
    return (IMAGE / 256 * exposure * 2**bits + noise).astype(np.uint16)


def whites(*frames):
    depth = BitDepth()
    return [depth.white(frame) for frame in frames]


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_data_in_the_low_bits(bits):
    assert whites(raw(bits)) == whites(IMAGE.astype(np.uint16) << (bits - 8)) == [2**bits - 1]


def test_eight_bits():
    assert whites(IMAGE // 100) == [255]


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_dark_frame_that_was_shifted_up_is_full_range(bits):
    assert whites(raw(bits, 0.3 if bits == 10 else 0.15) << (16 - bits)) == [65535]


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_frame_of_widened_bytes_is_full_range(factor):
    assert whites((IMAGE // 20).astype(np.uint16) * factor) == [65535]


def test_ten_bits_shifted_to_twelve_are_told_by_their_clipping():
    assert whites(raw(10, 2).clip(0, 1023) << 2) == [4095]


def test_white_stays_when_night_falls_until_a_reset():
    depth, dark = BitDepth(), raw(12, 0.1)
    assert {depth.white(frame) for frame in [raw(12)] * 3 + [dark, dark * 0] * 50} == {4095}
    depth.reset()
    assert depth.white(dark) == 1023


@pytest.mark.parametrize("before", [0, 5])
@pytest.mark.parametrize("low", [0, 65535])
def test_a_corrupt_frame_leaves_no_trace(before, low):
    corrupt = np.random.default_rng(0).integers(low, 65536, IMAGE.shape, np.uint16)
    assert whites(*[raw(12)] * before, *[corrupt] * 5, raw(12))[-2:] == [65535, 4095]


def test_one_frame_that_looks_valid_raises_it_only_for_a_while():
    assert whites(raw(12), raw(16), *[raw(12)] * 15)[-1] == 4095


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 3), (9, 1, 3), (4, 4)])
def test_tiny_images(shape):
    assert whites(np.arange(3000, 3000 + np.prod(shape), dtype=np.uint16).reshape(shape)) == [4095]
