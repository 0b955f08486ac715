import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from cascade_fusion_ros import ThermalSettings
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.cameras.tone_curve import curve, sample, scene_window, with_all_knots
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper, cropped, tone
from cascade_fusion_ros.tools.export.whole_frame import bisect

from support import difference, read_pairs, shared


@pytest.fixture(scope="module")
def frames():
    return [read_image(path) for path in sorted(shared("data/thermal16").iterdir())]


def mapper(**settings):
    return ToneMapper(ThermalSettings(**settings))


def test_real_frames_fill_the_range_steadily(frames):
    show = mapper()
    mapped = [show(frame, index / 30) for index, frame in enumerate(frames)]
    assert all(image.std() > 30 and np.mean(image == 255) < 0.001 for image in mapped)
    assert np.abs(np.diff([image.mean() for image in mapped])).max() < 2


@pytest.mark.parametrize("side", [30, 130])
def test_a_hot_exhaust_does_not_dim_the_rest(frames, side):
    frame, show = frames[0], mapper()
    before = show(frame, 0)
    warm = frame > np.percentile(frame, 99)
    hot = frame.copy()
    hot[-side:, :side], warm[-side:, :side] = min(65535, int(frame.max()) + 20000), False
    after = [show(hot, second) for second in range(1, 10)][-1]
    assert after[warm].mean() > 0.9 * before[warm].mean()


@pytest.mark.parametrize("noise", [0, 2, 10])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_flat_scene_does_not_become_noise(noise, dtype):
    assert mapper()(np.random.default_rng(0).normal(30000, noise, (240, 320)).astype(dtype), 0).std() < 4


def test_a_small_person_stands_out_of_a_flat_scene():
    counts = np.random.default_rng(0).normal(30000, 3, (512, 640)).astype(np.uint16)
    counts[200:230, 300:310] += 600
    counts[200:206, 300:310] += 300
    mapped = mapper()(counts, 0).astype(int)
    assert mapped[200:206, 300:310].mean() - 6 > mapped[210:230, 300:310].mean() > mapped.mean() + 100


def test_nan_and_infinity_stay_out_of_the_statistics(frames):
    holed = frames[0].astype(np.float32)
    holed[:5], holed[5:9], holed[9:12] = np.nan, np.inf, -np.inf
    assert difference(mapper()(holed, 0)[12:], mapper()(frames[0], 0)[12:]).mean() < 5
    with pytest.raises(FrameError, match="only NaN"):
        mapper()(np.full((8, 8), np.nan), 0)


def test_a_fixed_window_black_hot_and_the_crop():
    counts = np.array([[65535] * 4, [900, 1000, 1200, 2100], [0] * 4], np.uint16)
    settings = {"window_low": 1000, "window_high": 2000, "crop_top": 1, "crop_bottom": 1}
    counts = cropped(counts, ThermalSettings(**settings))
    assert mapper(**settings)(counts, 0).tolist() == [[0, 0, 51, 255]]
    assert mapper(**settings, black_hot=True)(counts, 0).tolist() == [[255, 255, 204, 0]]


def test_black_hot_counts_give_the_white_hot_image(frames):
    assert difference(mapper(black_hot=True)(65535 - frames[0], 0), mapper()(frames[0], 0)).max() <= 1


def test_the_window_follows_by_stamp_time_and_jumps_when_the_scene_has_left_it(frames):
    frame, show = frames[0], mapper()
    first, warmer = show(frame, 0), frame + int(frame.std() / 2)
    assert show(warmer, 0.01).mean() > first.mean() + 10
    assert difference(show(warmer, 20), first).max() <= 1
    assert difference(show(frame + 10000, 20.01), first).max() <= 1


@pytest.fixture(scope="module")
def nights():
    """Real night scenes as counts, at about 100 to the kelvin."""
    rng = np.random.default_rng(0)
    scenes = [thermal for _, thermal in read_pairs("train/msrs", "*N.*") if (thermal[340:] > 90).sum() > 200][:8]
    return [rng.normal(28000 + 10.0 * thermal, 3).round().astype(np.float32) for thermal in scenes]


def with_region(counts, kind, fraction, depth):
    """Only the top rows change, so that the ground can be compared."""
    counts, rows = counts.copy(), int(fraction * len(counts))
    noise = np.random.default_rng(0).normal(0, 3, counts[:rows].shape)
    y, x = np.ogrid[:rows, : counts.shape[1]]
    counts[:rows] = {
        "sharp sky": 28100 - depth + noise,
        "graded sky": 28100 - depth * (1 - y / rows) + noise,
        "cold scenery": counts[:rows] - depth,
        "border": depth,
        "sun": counts[:rows] + depth * np.exp(-((y - 50) ** 2 + (x - 200) ** 2) / 800),
        "exhaust": counts[:rows] + depth * (x < rows),
    }[kind]
    return counts.clip(0, 65535).astype(np.uint16) if depth >= 0 else counts


SPOILERS = [
    *(
        (sky, fraction, depth)
        for sky in ("sharp sky", "graded sky")
        for fraction in (0.26, 0.7)
        for depth in (1000, 6000)
    ),
    *(("border", fraction, value) for fraction in (0.1, 0.7) for value in (0, -9999, 65535, np.nan)),
    ("cold scenery", 0.26, 3000),
    ("sun", 0.3, 40000),
    ("exhaust", 0.1, 20000),
    ("exhaust", 0.4, 20000),
]


@pytest.mark.parametrize("spoiler", SPOILERS, ids=str)
def test_warm_things_stand_out_as_with_the_best_fixed_window(nights, spoiler):
    """The measure is the detector's: the difference from the frame's mean, over the root of its spread."""

    def standing_out(image, warm):
        return (image[340:][warm].mean() - image.mean()) / np.sqrt(abs(image - image.mean()).mean() + 3)

    assert len(nights) >= 3
    for counts in nights:
        image, warm = with_region(counts, *spoiler), counts[340:] > 28900
        fixed = mapper(window_low=28000, window_high=30550)(image, 0)
        assert standing_out(mapper()(image, 0), warm) > 0.7 * standing_out(fixed, warm)


def test_a_border_of_65535_is_black_but_a_scene_that_saturates_is_not(frames):
    bordered, glaring = frames[0].copy(), (frames[0] * 15.0).clip(0, 65535).astype(np.uint16)
    bordered[:, :60] = 65535
    assert mapper()(bordered, 0)[:, :60].max() == 0
    assert mapper()(glaring, 0)[glaring == 65535].min() > 200


@pytest.mark.parametrize(("gain", "offset"), [(4, 21500), (257, 0), (0.01, 290.0), (1000, -(10**5))])
def test_gain_and_offset_hardly_matter(gain, offset):
    thermal_8bit = read_pairs("train/roadscene", count=1)[0][1].astype(np.int32).clip(1, 254)
    assert difference(mapper()(thermal_8bit * gain + offset, 0), mapper()(thermal_8bit * 10 + 28000, 0)).mean() < 4


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", ["noise", "torn", "zero", "full", "swapped", "small"])
def test_a_corrupt_frame_has_no_effect_on_later_frames(frames, kind, count):
    noise = np.random.default_rng(0).integers(0, 16384, frames[0].shape, np.uint16)
    corrupt = {
        "noise": noise,
        "torn": np.vstack([frames[0][:400], noise[400:]]),
        "zero": noise * 0,
        "full": noise | 65535,
        "swapped": frames[0].byteswap(),
        "small": noise[:9],
    }[kind]
    disturbed, calm = mapper(), mapper()
    for index, frame in enumerate(frames):
        if 4 <= index < 4 + count:
            disturbed(corrupt, index / 8)
        else:
            assert np.array_equal(disturbed(frame, index / 8), calm(frame, index / 8))


@pytest.mark.parametrize("gain", [0.1, 0.5, 2, 4])
@pytest.mark.parametrize("pivot", [0, 3000])
def test_a_change_of_gain_is_followed_at_once(frames, gain, pivot):
    show, switched = mapper(), ((frames[1] - float(pivot)) * gain + pivot + 12000).astype(np.uint16)
    show(frames[0] + 12000, 0)
    assert np.array_equal(show(switched, 1 / 30), mapper()(switched, 0))


def test_the_few_levels_that_jpeg_leaves_are_spread_out(nights):
    for counts in nights:
        levels = ((counts - 28000) * 0.4 + 21500) // 257
        image = mapper()(levels.astype(np.uint16) * 257, 0).astype(int)
        greys = [image[levels == level][0] for level in np.unique(levels)]
        assert greys[2] - greys[0] > 20
        assert greys[-1] - greys[0] > 50


def test_eight_bits_pass_as_they_are():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert mapper()(image, 0) is image
    assert np.array_equal(mapper(black_hot=True)(image, 0), 255 - image)


@pytest.mark.parametrize("black_hot", [False, True])
@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "f2", "f4", "f8"])
def test_the_table_agrees_with_the_curve_at_any_size(frames, dtype, black_hot):
    for part in np.s_[::2, ::2], np.s_[:1, :1], np.s_[:1], np.s_[:, :1], np.s_[300:303, :2]:
        image = frames[0][part].astype(dtype)
        window = mapper(black_hot=black_hot).window(image, 0)
        assert abs(tone(image, window) - curve(np, image.astype(np.float32), window, np.searchsorted)).max() < 0.6


@pytest.mark.parametrize("settings", [{}, {"black_hot": True}, {"window_low": 40, "window_high": 90}])
def test_a_fixed_window_keeps_its_curve_at_the_length_of_a_scenes(frames, settings):
    image = np.arange(256, dtype=np.uint8)[None]
    window = mapper(**settings).window(image, 0)
    filled = with_all_knots(window)
    assert (filled.shape, filled.dtype) == (mapper().window(frames[0], 0).shape, np.float32)
    assert abs(tone(image, window) - curve(np, image.astype(np.float32), filled, np.searchsorted)).max() < 0.6


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 36])
def test_the_exported_search_is_pytorchs(count):
    edges = torch.tensor(np.sort(np.random.default_rng(count).integers(0, 20, count)), dtype=torch.float32)
    values = torch.arange(-1, 21, 0.5)
    assert torch.equal(bisect(edges, values), torch.searchsorted(edges, values))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(("counts", "black_hot"), [(True, False), (False, True)])
def test_pytorch_and_its_export_give_the_same_image(frames, counts, black_hot):
    class Toning(torch.nn.Module):
        def forward(self, thermal):
            return curve(torch, thermal, scene_window(torch, thermal, counts=counts, black_hot=black_hot), bisect)

    file, image = io.BytesIO(), frames[0][::2, ::2].astype(np.float32)
    image[:, :20] = 65535 if counts else np.nan
    torch.onnx.export(Toning(), (torch.zeros(image.shape),), file, input_names=["in"], dynamo=False, opset_version=16)
    graph = onnx.load_from_string(file.getvalue()).graph
    plain = (
        "Abs Add And Cast Concat Constant ConstantOfShape Clip CumSum Div Equal Gather Greater Less LessOrEqual Max "
        "Min Mod Mul Neg Not Or Pow Reciprocal ReduceMax ReduceSum Reshape Round Shape Slice Sub TopK Unsqueeze "
        "Where Xor"
    )
    assert [node.op_type for node in graph.node if node.op_type not in plain.split()] == []
    expected = mapper(black_hot=black_hot)(image.astype(np.uint16) if counts else image, 0)
    (exported,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"in": image})
    assert abs(exported - expected).max() < 0.6
    assert abs(Toning()(torch.from_numpy(image)).numpy() - expected).max() < 2  # it may sort equal counts either way


def test_no_more_is_sorted_than_tensorrt_can():
    for shape in [(1, 8192), (8192, 1), (8192, 8192), *np.random.default_rng(0).integers(1, 2000, (200, 2))]:
        sizes = {grid.size for grid in sample(np.broadcast_to(0, shape))}
        assert len(sizes) == 1
        assert 0 < sizes.pop() <= 3840
