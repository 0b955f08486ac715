"""Compressed frames and image files as real cameras and programs write them."""

import contextlib
import gzip
import io
import re
import struct

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from test_encodings import compressed, raw, rows_of

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import decompress, read_image
from cascade_fusion_ros.cameras.encodings import caveat, decode, pixel_rows
from cascade_fusion_ros.cameras.frames import CompressedImage, RawImage
from cascade_fusion_ros.cameras.preprocessing import as_thermal

from support import cli, difference, read_pairs, scene

VISIBLE, THERMAL = scene(size=(160, 120))
COUNTS = THERMAL.astype(np.uint16) * 8 + 21000
KINDS = {"plain": (), "restarts": (cv2.IMWRITE_JPEG_RST_INTERVAL, 10), "progressive": (cv2.IMWRITE_JPEG_PROGRESSIVE, 1)}


def array(data):
    return np.frombuffer(data, np.uint8)


def jpeg(image, kind="plain"):
    return cv2.imencode(".jpg", image, KINDS[kind])[1].tobytes()


def without_tables(data):
    return data[: data.index(b"\xff\xc4")] + data[re.search(rb"\xff[\xda\xdd]", data).start() :]


QUIRKS = {
    "none": lambda data: data,
    "no Huffman tables": without_tables,
    "padding after the end": lambda data: data + bytes(5000),
    "an older frame after the end": lambda data: data + data[900:],
    "no end marker": lambda data: data[:-2] + bytes(5000),
    "zeros before the end": lambda data: data[:-2] + bytes(40) + data[-2:],
    "stray bytes before the end": lambda data: data[:-2] + b"\x12\x34\x56" * 9 + data[-2:],
    "stray bytes in the header": lambda data: data[:20] + b"\1\2\3" + data[20:],
    "stray bytes before restarts": lambda data: re.sub(rb"(?=\xff[\xd0-\xd7])", b"\1\2" * 6, data),
    "a wrong scan header": lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
}


@pytest.mark.parametrize("kind", ["plain", "restarts"])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_cameras_odd_jpeg_is_read_and_a_hole_in_it_is_not(kind, quirk, night_pair, capfd):
    data = jpeg(night_pair[0], kind)
    assert difference(decompress(array(QUIRKS[quirk](data))), cv2.imdecode(array(data), 1)).mean() < 1.5
    for start in range(2000, len(data) - 3000, len(data) // 5):
        with pytest.raises(FrameError, match="truncated or damaged"):
            decompress(array(QUIRKS[quirk](data[:start] + data[start + 1400 :])))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("quirk", QUIRKS)
def test_an_odd_jpeg_in_grey_is_read_and_the_start_of_one_is_not(quirk):
    data = jpeg(THERMAL)
    assert difference(decompress(array(QUIRKS[quirk](data))), decompress(array(data))).max() <= 1
    for end in (30, 200, 500, len(data) - 200):
        with pytest.raises(FrameError, match="truncated or damaged"):
            decompress(array(data[:end] + bytes(5000) + data[-2:]))


@pytest.mark.parametrize("code", [0x01, 0x5A, 0xC4, 0xD0, 0xD8, 0xD9, 0xE3, 0xFE])
def test_a_hole_whose_edges_spell_a_marker_is_seen(code, night_pair):
    data = jpeg(night_pair[0])
    with pytest.raises(FrameError, match="truncated or damaged"):
        decompress(array(data[:9000] + bytes([0xFF, code]) + data[10400:]))


def test_overwritten_data_is_nearly_always_seen(night_pair):
    data, rng, accepted = cv2.imencode(".jpg", night_pair[0])[1].ravel(), np.random.default_rng(0), 0
    for start in np.linspace(2000, len(data) - 3000, 32).astype(int):
        spoilt = data.copy()
        spoilt[start : start + 1400] = rng.integers(0, 255, 1400)
        with contextlib.suppress(FrameError):
            accepted += decompress(spoilt).size > 0
    assert accepted <= 4  # JPEG has no checksum


def test_stray_bytes_hide_no_loss_of_whole_restart_intervals(night_pair):
    data = QUIRKS["stray bytes before restarts"](jpeg(night_pair[0], "restarts"))
    marks = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", data)]
    for start, end in ((marks[20], marks[28]), (marks[20], marks[21]), (marks[20] + 9, marks[21] - 30)):
        with pytest.raises(FrameError, match="truncated or damaged"):
            decompress(array(data[:start] + data[end:]))


def test_a_progressive_jpeg_is_read_whole_or_not_at_all(night_pair):
    data = jpeg(night_pair[0], "progressive")
    assert difference(decompress(array(data)), night_pair[0]).mean() < 3
    for broken in (data[:9000] + data[10400:], data[: len(data) // 2], data[: data.rindex(b"\xff\xda")]):
        with pytest.raises(FrameError, match="truncated or damaged"):
            decompress(array(broken))


@pytest.mark.parametrize("label", ["yuv422", "rgb8", "mono16", "mjpeg", ""])
@pytest.mark.parametrize("buffer", [0, 160 * 120 * 2])
def test_jpeg_bytes_in_an_image_are_decoded(label, buffer):
    first, second = (
        RawImage(label, 160, 120, 320, False, array(without_tables(jpeg(image)).ljust(buffer, b"\0")))
        for image in (VISIBLE, np.roll(VISIBLE, 1, 1))
    )
    assert difference(decode(first), VISIBLE).mean() < 3
    assert not np.array_equal(pixel_rows(first)[5:20], pixel_rows(second)[5:20])


def test_raw_pixels_that_start_like_a_jpeg_stay_raw():
    image = VISIBLE.copy()
    image[0, :2] = (255, 216, 255), (224, 0, 16)
    assert np.array_equal(decode(raw(image.reshape(120, -1), "bgr8", (160, 120))), image)


RGB, GREY = VISIBLE[..., ::-1], cv2.cvtColor(VISIBLE, cv2.COLOR_BGR2GRAY)
MOSAIC = rows_of(VISIBLE, "bayer_rggb8")


@pytest.mark.parametrize(
    ("label", "stored", "expected"),
    [
        ("rgb8; jpeg compressed bgr8", VISIBLE, VISIBLE),
        ("rgb8; jpeg compressed rgb8", RGB, VISIBLE),
        ("rgba8; png compressed bgr8", VISIBLE, VISIBLE),
        ("yuv422; jpeg compressed bgr8", VISIBLE, VISIBLE),
        ("yuv422; jpeg compressed mono8", GREY, GREY),
        ("bgr8; tiff compressed ", VISIBLE, VISIBLE),
        ("rgb8; tiff compressed ", RGB, VISIBLE),
        ("rgb8; tiff", RGB, VISIBLE),
        ("rgba8; tiff compressed ", np.dstack([RGB, np.full_like(GREY, 255)]), VISIBLE),
        ("rgb16; tiff compressed ", RGB * np.uint16(2), VISIBLE * np.uint16(2)),
        ("32FC1; tiff compressed ", COUNTS.astype(np.float32), COUNTS),
        ("bayer_rggb8; jpeg compressed mono8", GREY, GREY),
        ("bayer_rggb8; jpeg compressed bayer_rggb8", MOSAIC, VISIBLE),
        ("bayer_rggb8; tiff compressed ", MOSAIC, VISIBLE),
        ("jpeg", VISIBLE, VISIBLE),
    ],
)
def test_each_format_of_image_transport_has_the_right_colours(label, stored, expected):
    payload = compressed(stored, "." + re.search("jpeg|png|tiff", label)[0], label)
    assert decode(payload).shape == expected.shape
    assert difference(decode(payload), expected).mean() < 3
    assert caveat(payload) is None


def test_mono16_as_jpeg_keeps_its_scale_and_is_named():
    payload = compressed((COUNTS / 257).round().astype(np.uint8), ".jpg", "mono16; jpeg compressed mono8")
    assert decode(payload).dtype == np.uint16
    assert difference(decode(payload), COUNTS).mean() < 257
    assert "png" in caveat(payload)


def zstd_transport(pixels):
    header = struct.pack("<II?II", 120, 160, False, 320, 6) + b"mono16"
    return CompressedImage("zstd", array(header + gzip.compress(pixels, 1)))


def test_the_zstd_transport_is_read_up_to_the_size_that_it_states():
    assert np.array_equal(decode(zstd_transport(COUNTS.tobytes())), COUNTS)
    with pytest.raises(FrameError, match="holds more than its size"):
        decode(zstd_transport(bytes(1 << 20)))


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (CompressedImage("16UC1; compressedDepth png", array(bytes(99))), "compressedDepth is a transport"),
        (CompressedImage("h264", array(bytes(99))), "carries h264 video"),
        (CompressedImage("16UC1; jpeg compressed mono8", array(b"")), "cannot compress 16uc1 as jpeg"),
        (RawImage("8UC2", 2, 2, 4, False, array(bytes(8))), "its 2 channels mean; give the true encoding"),
    ],
)
def test_what_is_not_read_is_named(payload, words):
    with pytest.raises(FrameError, match=words) as error:
        decode(payload)
    assert error.value.cause == "bad_encoding"


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return array(file.getvalue())


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(kind, mode) for kind in ("PNG", "TIFF") for mode in ("1", "L", "LA", "P", "RGBA")]
    + [("TIFF", "I"), ("TIFF", "F"), ("TIFF", "CMYK"), ("JPEG", "CMYK"), ("BMP", "1"), ("BMP", "P"), ("PPM", "1")],
)
def test_each_sample_type_and_channel_count_is_read(kind, mode):
    image = PIL.Image.fromarray(THERMAL).convert(mode)
    assert difference(as_thermal(decompress(saved(image, kind))), np.array(image.convert("L"))).mean() < 1.5


def tiff(image, colours=1, planar=1):
    """By hand, since neither Pillow nor OpenCV writes every layout."""
    height, width, channels = np.atleast_3d(image).shape
    tags = {256: width, 257: height, 258: 8 * image.itemsize, 262: colours, 273: 8, 277: channels, 278: height}
    tags |= {279: image.nbytes, 284: planar, 339: "uif".index(image.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return array(
        b"II*\0"
        + struct.pack("<I", 8 + image.nbytes)
        + image.tobytes()
        + struct.pack("<H", len(tags))
        + entries
        + bytes(4)
    )


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_deep_tiff_keeps_its_values(dtype, channels):
    counts = (COUNTS.astype(int) - 22000 * (dtype != "u2")).astype(dtype)
    data = tiff(np.dstack([counts] * channels), colours=1 + (channels > 1))
    assert np.array_equal(as_thermal(decompress(data)), counts)


PAGES = {"save_all": True, "append_images": [PIL.Image.fromarray(GREY)]}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tiff(COUNTS.astype("f2")), "1 channel of 16-bit float"),
        (tiff(np.dstack([COUNTS] * 2)), "2 channels of 16-bit unsigned"),
        (tiff(np.dstack([THERMAL] * 5)), "5 channels"),
        (tiff(np.dstack([COUNTS] * 3), 2, planar=2), "3 separate planes"),
        (saved(PIL.Image.fromarray(THERMAL), "TIFF", **PAGES), "several pages"),
        (saved(PIL.Image.fromarray(THERMAL), "PNG", **PAGES), "animation"),
        (tiff(VISIBLE.astype("f4"), 2), "visible image is float32"),
        (array(b""), "empty"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_truly(data, words, tmp_path, capsys):
    data.tofile(tmp_path / "v.tiff")
    cv2.imwrite(str(tmp_path / "t.png"), THERMAL)
    assert (
        cli("fuse", "--visible", tmp_path / "v.tiff", "--thermal", tmp_path / "t.png", "--output", tmp_path / "o.png")
        == 1
    )
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_its_exif_says(kind, orientation):
    image, exif = PIL.Image.fromarray(RGB), PIL.Image.Exif()
    exif[274] = orientation
    data = saved(image, kind, exif=exif, quality=95) if kind == "JPEG" else saved(image, kind, exif=exif)
    image.info["exif"] = exif.tobytes()
    assert difference(decompress(data)[..., ::-1], np.array(PIL.ImageOps.exif_transpose(image))).mean() < 3


@pytest.mark.parametrize("storage", ["raw", "png", "swapped png"])
def test_a_radiometric_jpeg_gives_its_counts(storage, tmp_path):
    png = cv2.imencode(".png", COUNTS.byteswap() if storage == "swapped png" else COUNTS)[1]
    record = struct.pack("<HHH26x", 2, 160, 120) + (COUNTS if storage == "raw" else png).tobytes()
    block = struct.pack(">4s16xIII32xH10xII12x", b"FFF", 100, 64, 1, 1, 96, len(record)) + record
    parts = [b"FLIR\0\1\0\0" + block[start : start + 9000] for start in range(0, len(block), 9000)]
    picture = jpeg(cv2.applyColorMap(THERMAL, cv2.COLORMAP_INFERNO))
    segments = b"".join(b"\xff\xe1" + struct.pack(">H", len(part) + 2) + part for part in parts)
    (tmp_path / "r.jpg").write_bytes(picture[:20] + segments + picture[20:])
    assert np.array_equal(read_image(tmp_path / "r.jpg"), COUNTS)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1), (0, 1, 0)])
def test_thermal_packed_into_colour_channels_is_unpacked(order, night_pair):
    thermal = night_pair[1]
    counts = thermal.astype(np.uint16) * 10 + np.random.default_rng(0).integers(28000, 28010, thermal.shape, np.uint16)
    planes = np.dstack([counts >> 8, counts & 255, 0 * counts]).astype(np.uint8)
    assert np.array_equal(as_thermal(planes[..., order]), counts)
    assert np.array_equal(as_thermal(np.dstack([0 * thermal, thermal, 0 * thermal])[..., order]), thermal)


def test_deep_colour_is_judged_on_its_own_scale():
    noise = np.random.default_rng(0).integers(0, 200, (120, 160, 3), np.uint16)
    assert difference(as_thermal(COUNTS[..., None] + noise), COUNTS).max() < 200
    palette = cv2.applyColorMap(THERMAL, cv2.COLORMAP_JET)
    for image in (palette * np.uint16(257), palette / np.float32(255)):
        with pytest.raises(FrameError, match="palette"):
            as_thermal(image)


def test_no_palette_and_no_photograph_is_taken_for_packed_thermal():
    for visible, thermal in read_pairs("train/msrs", "*D.png", 3):
        palettes = [cv2.applyColorMap(thermal, number) for number in range(2, 22)]
        for image in (visible, *palettes):
            try:
                assert as_thermal(image).dtype == np.uint8
            except FrameError as error:
                assert error.cause == "palette"  # noqa: PT017
