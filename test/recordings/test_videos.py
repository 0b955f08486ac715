"""Videos give every frame, in the order and the way up in which a player shows them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.tools.recordings.source_factory import open_source

from support import cli, difference, scene

COUNT = 20
VISIBLE, THERMAL = ([np.roll(image, 4 * step, 1) for step in range(COUNT)] for image in scene())
B_FRAMES = {"bf": "2", "g": "9"}
H264 = {**B_FRAMES, "crf": "12", "x264-params": "b-adapt=0"}
HEVC = {"preset": "ultrafast", "x265-params": "log-level=none:crf=12:pools=none"}


def write_video(path, images, codec="libx264", options=H264, pixels="yuv420p", rate=10, restamp=None):
    with av.open(str(path), "w", format="mjpeg" if path.suffix == ".mjpeg" else None) as container:
        stream = container.add_stream(codec, rate, options=dict(options))
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt, stream.bit_rate = pixels, 0 if "x26" in codec else 4_000_000
        packets = []
        for index, image in enumerate(images):
            kind = "bgr24" if image.ndim == 3 else "gray" if image.itemsize == 1 else "gray16le"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format=kind)
            frame.pts, frame.time_base = index, Fraction(1, rate)
            packets += stream.encode(frame)
        for index, packet in enumerate(packets + stream.encode()):
            if restamp:
                packet.pts = packet.dts = restamp(index)
            container.mux(packet)
    return path


def frames_of(visible, thermal, camera="visible"):
    source = open_source([visible, thermal])
    frames = [frame for frame in source.items() if frame.camera == camera]
    assert source.damage is None
    return [frame.stamp_ns / SECOND for frame in frames], [decode(frame.payload) for frame in frames]


def nearest(images):
    return [int(np.argmin([difference(image, known).mean() for known in VISIBLE])) for image in images]


@pytest.fixture(scope="module")
def thermal(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("thermal") / "thermal.mp4", THERMAL)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((f"v.{suffix}", {}) for suffix in ("mp4", "MOV", "mkv", "avi", "ts", "m2ts", "flv", "h264")),
        ("v.hevc", {"codec": "libx265", "options": HEVC}),
        ("v.avi", {"codec": "mpeg4", "options": B_FRAMES}),
        ("v.mpg", {"codec": "mpeg2video", "options": B_FRAMES}),
        ("v.wmv", {"codec": "wmv2", "options": {}}),
        ("v.flv", {"codec": "flv", "options": {}}),
        ("v.mjpeg", {"codec": "mjpeg", "options": {}, "pixels": "yuvj420p"}),
        ("v.mkv", {"restamp": lambda index: index}),  # in the order of decoding, as after copying from AVI
        ("v.mkv", {"restamp": lambda index: index - index % 2}),
        ("v.mkv", {"restamp": lambda _: 0}),
    ],
)
def test_each_container_and_codec_gives_all_frames_in_order(name, settings, thermal, tmp_path):
    times, images = frames_of(write_video(tmp_path / name, VISIBLE, **settings), thermal)
    assert nearest(images) == list(range(COUNT))
    if "restamp" in settings and settings["restamp"](5) == 0:  # such a file has no rate either
        assert times == sorted(set(times))
    else:
        assert times == pytest.approx(np.arange(COUNT) / 10, abs=0.002)


def test_joined_streams_whose_stamps_start_again_lose_no_frame(thermal, tmp_path):
    parts = [write_video(tmp_path / "part.ts", images).read_bytes() for images in (VISIBLE[:10], VISIBLE[10:])]
    (tmp_path / "v.ts").write_bytes(b"".join(parts))
    times, images = frames_of(tmp_path / "v.ts", thermal)
    assert nearest(images) == list(range(COUNT))
    assert times == pytest.approx(np.arange(COUNT) / 10, abs=0.002)


def test_a_pause_is_kept(thermal, tmp_path):
    video = write_video(tmp_path / "v.mkv", VISIBLE, "ffv1", {}, restamp=lambda index: index + 5 * (index > 9))
    assert frames_of(video, thermal)[0][9:11] == pytest.approx([0.9, 1.5])


@pytest.mark.parametrize("pixels", ["gray16le", "gbrp16le"])
def test_a_deep_video_keeps_its_counts(pixels, thermal, tmp_path):
    counts = [image.astype(np.uint16) * 4 + 21000 for image in THERMAL]
    images = frames_of(thermal, write_video(tmp_path / "t.mkv", counts, "ffv1", {}, pixels), "thermal")[1]
    assert difference(np.atleast_3d(images[-1])[..., 0], counts[-1]).max() <= 8 * (pixels != "gray16le")


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((0, 1, -1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, -1, 1, 0), lambda image: np.rot90(image, 3)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
    ],
)
def test_rotation_and_mirror_flags_are_applied(matrix, stored, thermal, tmp_path):
    video = write_video(tmp_path / "v.mp4", [stored(image) for image in VISIBLE[:3]])
    data = bytearray(video.read_bytes())
    start = data.rindex(b"tkhd") + 44
    data[start : start + 20] = (np.array([*matrix[:2], 0, *matrix[2:]]) << 16).astype(">i4").tobytes()
    video.write_bytes(data)
    assert difference(frames_of(video, thermal)[1][2], VISIBLE[2]).mean() < 4


def test_fuse_pairs_every_frame_of_unlike_videos(thermal, tmp_path):
    for name in ("v.mp4", "v.avi", "v.h264"):
        video, output = write_video(tmp_path / name, VISIBLE), tmp_path / name[2:]
        options = "--output", output, "--set", "faults.detect_blocked=false"  # the smooth scene looks out of focus
        assert cli("fuse", "--visible", video, "--thermal", thermal, *options) == 0
        fused, expected = ([cv2.imread(str(x)) for x in sorted(y.glob("*.png"))] for y in (output, tmp_path / "mp4"))
        assert len(fused) == COUNT
        assert difference(np.array(fused), np.array(expected)).mean() < 1


@pytest.mark.parametrize("name", ["v.mkv", "v.avi"])
def test_a_truncated_video_is_named(name, thermal, tmp_path, capsys):
    video = write_video(tmp_path / name, VISIBLE)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    code = cli("fuse", "--visible", video, "--thermal", thermal, "--output", tmp_path / "out")
    assert (code, "truncated or damaged" in capsys.readouterr().err) == (1, True)


def test_a_broken_frame_is_left_out_and_the_rest_are_read(thermal, tmp_path):
    video = write_video(tmp_path / "v.mjpeg", VISIBLE, "mjpeg", {}, "yuvj420p")
    frames = video.read_bytes().split(b"\xff\xd9")
    frames[7] = frames[7][:-700] + frames[7][-100:]
    video.write_bytes(b"\xff\xd9".join(frames))
    source = open_source([video, thermal])
    times = [round(frame.stamp_ns / 1e8) for frame in source.items() if frame.camera == "visible"]
    assert times == [index for index in range(COUNT) if index != 7]
    assert "frames are lost after 0.60 s" in source.damage
