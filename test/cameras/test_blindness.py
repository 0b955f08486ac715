import cv2
import numpy as np
import pytest

from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.cameras.blindness import blindness, byte_swapped

from support import read_pairs, scene, shared

NOISE = np.random.default_rng(0).standard_normal((1024, 1280, 3), np.float32)
COVERED = "flat, as if the lens were covered"


def noisy(values, deviation, dtype=np.uint8):
    noise = NOISE[: values.shape[0], : values.shape[1]]
    values = values + deviation * (noise if values.ndim == 3 else noise[..., 0])
    return (values if np.dtype(dtype).kind == "f" else values.round().clip(0, np.iinfo(dtype).max)).astype(dtype)


def jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_UNCHANGED)


def blank(level, deviation, dtype, shape=(480, 640), flaws=()):
    rng, (y, x) = np.random.default_rng(1), np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    values = np.full(shape[:2], level, np.float32)
    values += ("stripes" in flaws) * rng.normal(0, 2 * deviation, shape[1])
    values -= ("vignetting" in flaws) * 10 * deviation * (1 - np.exp(-x * x - y * y))
    image = noisy(np.dstack([values] * 3) if len(shape) == 3 else values, deviation, dtype)
    if "dead" in flaws:
        image[rng.integers(0, shape[0], 10), rng.integers(0, shape[1], 10)] = 0
    if "border" in flaws:
        image[:8] = image[:, -10:] = np.nan if image.dtype.kind == "f" else 0
    return image


FLAWS = [(), ("stripes",), ("vignetting",), ("dead",), ("border", "vignetting"), ("stripes", "vignetting", "dead")]
SENSORS = [(120, 3, "u1"), (40, 0.3, "u1"), (28000, 3, "u2"), (8000, 40, "i2"), (295, 0.05, "f4"), (-5, 0.02, "f8")]


@pytest.mark.parametrize("flaws", FLAWS)
@pytest.mark.parametrize("sensor", SENSORS)
def test_a_covered_thermal_camera(sensor, flaws):
    assert {blindness(blank(*sensor, shape, flaws)) for shape in [(512, 640), (120, 160), (64, 96)]} == {COVERED}


@pytest.mark.parametrize("flaws", [flaws for flaws in FLAWS if "border" not in flaws])
def test_a_covered_visible_camera(flaws):
    image = blank(60, 2, np.uint8, (480, 640, 3), flaws)
    deep = image.astype(np.uint16)
    assert {blindness(form) for form in (image, jpeg(image, 50), jpeg(image, 90), deep * 16, deep * 257)} == {COVERED}


@pytest.mark.parametrize("shape", [(64, 96), (480, 640, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_black_saturated_and_noise(shape, dtype):
    white, rng = np.iinfo(dtype).max, np.random.default_rng(0)
    assert blindness(blank(0, 0.25, dtype, shape)) == blindness(blank(4, 2, dtype, shape)) == "black"
    assert blindness(blank(white, 0, dtype, shape)) == blindness(blank(white, 2, dtype, shape)) == "saturated"
    assert {blindness(rng.integers(0, top, shape, dtype)) for top in (white, white // 4)} == {"pure noise"}
    assert all(blindness(rng.integers(0, top, shape, dtype)) for top in range(2, 250, 31))


def test_only_nan():
    assert blindness(np.full((64, 96), np.nan)) == blindness(np.full((64, 96), np.inf)) == "only NaN or infinity"


@pytest.mark.parametrize("folder", ["train/msrs", "train/roadscene", "val/m3fd", "test/llvip", "video/night-frames"])
def test_real_images_are_scenes_however_poor(folder):
    for pair in read_pairs(folder, "*[05].*", 3) or read_pairs(folder, count=3):
        for image in pair:
            values = image.astype(np.float32)
            poor = noisy(values / 10, 0), noisy(values / 5 + 150, 3), noisy(0.75 * values + 60, 20)
            assert [blindness(form) for form in (image, *poor, image.astype(np.uint16) * 16)] == [None] * 5


@pytest.mark.parametrize("size", [(160, 120), (128, 96), (80, 60)])
def test_a_small_crisp_picture_is_no_noise(size):
    assert not any(blindness(cv2.resize(heat, size)) for _, heat in read_pairs("train/roadscene", count=30))


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("flaws", [(), ("stripes", "vignetting", "dead")])
def test_one_small_person_on_an_even_road_is_a_scene(sensor, flaws):
    road, rng = blank(*sensor, flaws=flaws), np.random.default_rng(0)
    for top, left in rng.integers(0, (468, 636), (10, 2)):
        image = road.copy()
        image[top : top + 12, left : left + 4] += image.dtype.type(30 if sensor[2] == "u1" else 20 * sensor[1])
        assert blindness(image) is None


def test_a_few_lamps_at_night_are_a_scene():
    night = blank(2, 2, np.uint8, (480, 640, 3))
    for centre in (100, 200), (333, 190):
        cv2.circle(night, centre, 2, (0, 60, 255), -1)
    assert blindness(night) is None


def test_a_bare_horizon_is_a_scene():
    image = blank(28000, 3, np.uint16)
    image[:200] -= 60
    assert blindness(image) is None


def test_smooth_and_tiny_images_are_scenes():
    assert not any(blindness(image) for seed in range(100) for image in scene(seed))
    for shape in (1, 1), (1, 1, 3), (2, 500), (500, 1), (31, 31, 3):
        image = np.zeros(shape, np.uint16)
        assert blindness(image) is None
        assert not byte_swapped(image)


def test_any_size_is_judged():
    for height, width in np.random.default_rng(0).integers(48, 140, (60, 2)):
        assert blindness(blank(28000, 3, np.uint16, (height, width))) == COVERED
        assert blindness(scene(0, (width, height))[1]) is None


def test_byte_order():
    heat = read_pairs("train/msrs", count=1)[0][1].astype(np.uint16)
    real = read_image(shared("data/thermal16/0040.tiff"))
    for counts in real, real.astype(np.int16), noisy(heat * 8 + 14000, 4, np.uint16), heat * 10 + 28000, heat + 7900:
        assert not byte_swapped(counts)
        assert byte_swapped(counts.byteswap())
    bordered, rng = heat << 8, np.random.default_rng(0)
    bordered[:, :40] = 65535
    noise = [rng.integers(0, top, heat.shape, np.uint16) for top in (256, 4096, 16384, 65536)]
    others = [heat, heat << 8, heat * 257, heat // 64 * 257, real << 2, bordered, real.astype(np.float32)]
    assert not any(byte_swapped(image) for image in noise + others)
