import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import to_uint8
from cascade_fusion_ros.cameras.encodings import _LAYOUTS, decode, encode
from cascade_fusion_ros.cameras.frames import CompressedImage, RawImage
from cascade_fusion_ros.cameras.preprocessing import as_thermal, as_visible

from support import difference, scene

BAYER = ("rggb", "bggr", "gbrg", "grbg")
COLOUR = [
    *(f"{order}{bits}" for order in ("bgr", "rgb", "bgra", "rgba") for bits in (8, 16)),
    *(f"bayer_{pattern}{bits}" for pattern in BAYER for bits in (8, 16)),
    *("8UC3", "8UC4", "16UC3", "yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"),
]


def rows_of(bgr, encoding):
    """The scene as a driver would lay it out, written without the code under test."""
    planes = dict(zip("bgra", [*cv2.split(bgr), np.full_like(bgr[..., 0], 255)], strict=True))
    b, g, r = (planes[name].astype(float) for name in "bgr")
    y, u, v = (
        16 + 0.257 * r + 0.504 * g + 0.098 * b,
        128 - 0.148 * r - 0.291 * g + 0.439 * b,
        128 + 0.439 * r - 0.368 * g - 0.071 * b,
    )
    if encoding.startswith("bayer"):
        rows = np.zeros_like(planes["g"])
        for index, name in enumerate(encoding[6:10]):
            rows[index // 2 :: 2, index % 2 :: 2] = planes[name][index // 2 :: 2, index % 2 :: 2]
    elif encoding in ("yuv422", "uyvy"):
        rows = np.dstack([u[:, ::2], y[:, ::2], v[:, ::2], y[:, 1::2]]).round()
    elif encoding in ("yuv422_yuy2", "yuyv"):
        rows = np.dstack([y[:, ::2], u[:, ::2], y[:, 1::2], v[:, ::2]]).round()
    elif encoding == "nv24":
        rows = np.vstack([y, np.dstack([u, v]).reshape(-1, y.shape[1])]).round()
    elif encoding.startswith("nv"):
        colour = np.dstack([u[::2, ::2], v[::2, ::2]][:: 1 if encoding == "nv12" else -1])
        rows = np.vstack([y, colour.reshape(len(colour), -1)]).round()
    else:
        order = "bgra"[: int(encoding[-1])] if "UC" in encoding else encoding.rstrip("168")
        rows = np.dstack([planes[name] for name in order])
    rows = rows.reshape(len(rows), -1).astype(np.uint8)
    return rows.astype(np.uint16) * 257 if "16" in encoding else rows


def raw(rows, encoding, size, padding=0, big=False):
    data = rows.astype(rows.dtype.newbyteorder(">" if big else "<")).view(np.uint8)
    if encoding == "nv24":  # a row of its colour plane is two steps long
        planes = data[: size[1]], data[size[1] :].reshape(size[1], -1)
        padded = [np.pad(plane, ((0, 0), (0, padding * (1 + index)))).ravel() for index, plane in enumerate(planes)]
        return RawImage(encoding, *size, size[0] + padding, big, np.concatenate(padded))
    data = np.pad(data, ((0, 0), (0, padding)), constant_values=99)
    return RawImage(encoding, *size, data.shape[1], big, data.ravel())


@pytest.mark.parametrize("encoding", COLOUR)
@pytest.mark.parametrize(("padding", "big"), [(0, False), (7, True), (7, False), (8, False)])
def test_a_red_and_a_blue_patch_survive_each_encoding(encoding, padding, big):
    bgr = np.zeros((16, 24, 3), np.uint8)
    bgr[:, :12], bgr[:, 12:] = (30, 60, 220), (210, 90, 20)
    image = decode(raw(rows_of(bgr, encoding), encoding, (24, 16), padding, big))
    assert image.itemsize == (2 if "16" in encoding else 1)
    inside = np.r_[:10, 14:24]
    assert difference(to_uint8(as_visible(image))[:, inside], bgr[:, inside]).max() <= 2


@pytest.mark.parametrize("encoding", COLOUR)
def test_each_visible_encoding_fuses_alike(encoding, fuser):
    visible, thermal = scene(size=(320, 240))
    fused = fuser.fuse(decode(raw(rows_of(visible, encoding), encoding, (320, 240))), thermal)
    assert difference(fused, fuser.fuse(visible, thermal)).mean() < 3.5


@pytest.mark.parametrize(
    ("encoding", "dtype", "gain", "offset"),
    [("mono16", "u2", 1, 51200), ("16UC1", "u2", 4, 0), ("16SC1", "i2", 1, -600), ("32FC1", "f4", 0.02, -5)],
)
@pytest.mark.parametrize("big", [False, True])
def test_each_deep_thermal_encoding_fuses_alike(encoding, dtype, gain, offset, big, fuser, night_pair):
    visible, thermal = night_pair
    counts = thermal.astype(np.uint16) * 8
    expected = fuser.fuse(visible, counts)
    fuser.reset()
    image = decode(raw((counts * float(gain) + offset).astype(dtype), encoding, (640, 480), 3, big))
    # The tone curve comes from a histogram, whose bins fall differently on each scale.
    assert difference(fuser.fuse(visible, image), expected).mean() < 0.5


def test_an_override_corrects_a_mislabelled_order():
    visible = scene()[0]
    mislabelled = raw(rows_of(visible, "yuyv"), "yuv422", (96, 64))
    assert difference(decode(mislabelled, "yuyv"), visible).mean() < 3 < difference(decode(mislabelled), visible).mean()


@pytest.mark.parametrize("encoding", ["nv12", "nv24"])
def test_a_step_that_covers_all_planes_is_understood(encoding):
    image = raw(rows_of(scene()[0], encoding), encoding, (96, 64))
    assert np.array_equal(decode(image._replace(step=image.data.size // 64)), decode(image))


@pytest.mark.parametrize("encoding", ["bgr8", "bayer_rggb16", "yuyv", "nv12"])
def test_padded_rows_are_not_copied(encoding):
    payload = raw(rows_of(scene(size=(640, 480))[0], encoding), encoding, (640, 480), padding=64)
    tracemalloc.start()
    image = decode(payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 + image.nbytes * (encoding != "bgr8")


def compressed(image, suffix, label=""):
    return CompressedImage(label, cv2.imencode(suffix, image)[1].ravel())


def test_compressed_images_keep_their_depth_and_their_own_shape():
    visible, thermal = scene()
    counts = thermal.astype(np.uint16) * 200
    assert np.array_equal(decode(compressed(counts, ".png", "mono16; png compressed")), counts)
    assert decode(compressed(thermal, ".jpg", "yuv422; jpeg compressed")).shape == thermal.shape
    mosaic = compressed(rows_of(visible, "bayer_grbg8"), ".png", "bayer_grbg8; png compressed ")
    assert difference(decode(mosaic), visible).mean() < 3


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_truncated_compressed_image_is_refused(suffix):
    whole = compressed(scene(size=(320, 240))[0], suffix)
    with pytest.raises(FrameError, match="truncated"):
        decode(whole._replace(data=whole.data[: whole.data.size // 2]))


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_image_is_refused_without_allocating_it(side):
    png = bytearray(compressed(scene()[0], ".png").data)
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    for payload in (
        CompressedImage("png", np.frombuffer(png, np.uint8)),
        RawImage("bgr8", side, side, 3 * side, False, np.zeros(9, np.uint8)),
    ):
        tracemalloc.start()
        with pytest.raises(FrameError, match="8192"):
            decode(payload)
        assert tracemalloc.get_traced_memory()[1] < 10e6
        tracemalloc.stop()


def test_a_palette_is_refused_and_equal_channels_are_one():
    thermal = scene()[1]
    assert np.array_equal(as_thermal(np.dstack([thermal] * 3)), thermal)
    for palette in (cv2.COLORMAP_JET, cv2.COLORMAP_INFERNO):
        with pytest.raises(FrameError, match="palette"):
            as_thermal(cv2.applyColorMap(thermal, palette))


sides = st.integers(0, 12) | st.integers(0, 2**32 - 1)


@given(
    st.sampled_from(list(_LAYOUTS)) | st.text(max_size=8),
    sides,
    sides,
    st.integers(0, 120),
    st.booleans(),
    st.integers(0, 2000),
)
def test_any_raw_message_gives_an_image_or_a_named_refusal(encoding, width, height, step, big, length):
    data = np.random.default_rng(length).integers(0, 256, length, np.uint8)
    try:
        outcome = decode(RawImage(encoding, width, height, step, big, data)).shape[:2]
    except FrameError as error:
        outcome = error.cause
    assert outcome in ((height, width), "bad_encoding", "bad_size", "bad_step", "truncated")


@given(
    st.sampled_from(["u1", "u2", "i2", "i4", "f4", "f8"]),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([1, 3]),
    st.integers(0, 9),
    st.booleans(),
)
def test_any_layout_gives_its_pixels_back(dtype, width, height, channels, padding, big):
    image = np.random.default_rng(width).uniform(0, 250, (height, width, channels)).astype(dtype)
    image = image[..., 0] if channels == 1 else image
    assert np.array_equal(
        decode(raw(image.reshape(height, -1), encode(image).encoding, (width, height), padding, big)), image
    )


@given(
    st.sampled_from([".png", ".jpg", ".tiff", ".bmp", ".pgm"]),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4),
    st.integers(0, 600),
)
def test_any_damaged_file_gives_an_image_or_a_named_refusal(suffix, damage, length):
    data = compressed(scene(size=(16, 16))[1], suffix).data.copy()
    for position, value in damage:
        data[position % data.size] = value
    try:
        outcome = decode(CompressedImage("", data[:length])).ndim
    except FrameError as error:
        outcome = error.cause
    assert outcome in (2, 3, "corrupt", "bad_size", "bad_encoding")
