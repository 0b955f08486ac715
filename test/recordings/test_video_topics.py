"""Cameras that send H.264 or HEVC."""

import re
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import SECOND, CompressedImage, frame_of, stamp_of
from cascade_fusion_ros.cameras.video_topics import VideoTopic
from cascade_fusion_ros.messages.definitions import VIDEO_DEFINITIONS
from cascade_fusion_ros.messages.wire import COMPRESSED_IMAGE, IMAGE, new_message, standard_types, stored_header
from cascade_fusion_ros.tools.recordings.bag_source import BagSource

from support import EPOCH, cli, cli_command, difference, scene

PACKET, FOXGLOVE = VIDEO_DEFINITIONS
PERIOD = SECOND // 30
STREET = scene(size=(600, 64))[0]


def view(index):
    return np.ascontiguousarray(STREET[:, 4 * index : 4 * index + 96])


@cache
def packets(count=30, settings="keyint=10", encoder="libx264"):
    """(the image's number, bytes), in the order in which they are sent."""
    codec = av.CodecContext.create(encoder, "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = 96, 64, "yuv420p", Fraction(1, 30)
    quiet = ":log-level=none:pools=none:frame-threads=1" if encoder == "libx265" else ""
    codec.options = {"crf": "10", f"{encoder[3:]}-params": f"scenecut=0:bframes=0:{settings}{quiet}"}
    codec.thread_count, made = 1, []
    for index in range(count):
        image = av.VideoFrame.from_ndarray(view(index), "bgr24").reformat(format="yuv420p")
        image.pts = index
        made += codec.encode(image)
    return [(packet.pts, np.frombuffer(bytes(packet), np.uint8)) for packet in made + codec.encode()]


def wrapped(kind, index, data, codec="h264"):
    header = stored_header(EPOCH + index * PERIOD, "cam")
    fields = {
        PACKET: (header, 96, 64, codec, index, 0, False, data),
        FOXGLOVE: (header.stamp, "cam", data, codec),
        COMPRESSED_IMAGE: (header, codec, data),
        IMAGE: (header, 64, 96, codec, 0, 0, data),
    }
    return new_message(kind, *fields[kind])


def shown(frames):
    """The numbers of the images, each of which must be the one of its stamp, and why the rest were refused."""
    numbers, reasons = [], set()
    for frame in frames:
        try:
            image = decode(frame.payload)
        except FrameError as error:
            reasons.add(str(error))
            continue
        numbers.append(round((frame.stamp_ns - EPOCH) / PERIOD))
        assert (frame.from_video, frame.frame_id) == (True, "cam")
        assert difference(image, view(numbers[-1])).mean() < 4
    return numbers, " ".join(reasons)


def decoded(sent, codec="h264"):
    topic = VideoTopic()
    images = [x for index, data in sent for x in topic.read(wrapped(PACKET, index, data, codec))]
    return shown(frame_of("visible", image, 0) for image in images + topic.finish())


def write(path, kind, sent, topic="/cam/image_raw/ffmpeg"):
    store = standard_types()
    with rosbag2.Writer(path, version=8) as bag:
        visible = bag.add_connection(topic, kind, typestore=store)
        thermal = bag.add_connection("/boson/image_raw", IMAGE, typestore=store)
        for index in range(sent[0][0], sent[-1][0] + 1):
            if index in dict(sent):
                message = wrapped(kind, index, dict(sent)[index])
                bag.write(visible, EPOCH + index * PERIOD, store.serialize_cdr(message, kind))
            header, heat = stored_header(EPOCH + index * PERIOD, "ir"), encode(255 - view(index)[..., 1])
            message = store.types[IMAGE](header=header, **heat._asdict())
            bag.write(thermal, EPOCH + index * PERIOD + 1, store.serialize_cdr(message, IMAGE))
    return path


@pytest.mark.parametrize("kind", [PACKET, FOXGLOVE, COMPRESSED_IMAGE, IMAGE])
def test_each_wrapping_is_read_from_its_first_key_frame(kind, tmp_path):
    source = BagSource(write(tmp_path / "in", kind, packets()[3:]))
    assert shown(x for x in source.items() if x.camera == "visible") == (list(range(10, 30)), "")


def test_ros_1_has_its_own_fields(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    text = "Header header\nuint8[] data\nint32 img_width\nint32 img_height\nstring encoding"
    store.register(get_types_from_msg(text, PACKET))
    with rosbag1.Writer(tmp_path / "in.bag") as bag:
        topic = bag.add_connection("/cam/image_raw/ffmpeg", PACKET, typestore=store)
        for index, data in packets():
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(EPOCH + index * PERIOD, SECOND))
            message = store.types[PACKET](store.types["std_msgs/msg/Header"](0, stamp, "cam"), data, 96, 64, "libx264")
            bag.write(topic, EPOCH + index * PERIOD, store.serialize_ros1(message, PACKET))
    assert shown(BagSource(tmp_path / "in.bag").items()) == (list(range(30)), "")


@pytest.mark.parametrize("name", ["H264", "libx264", "h264_nvenc", "h264;yuv420p;bgr8;rgb8", "bgr8; h.264 compressed"])
def test_the_names_of_the_codec(name):
    assert decoded(packets(), name) == (list(range(30)), "")


@pytest.mark.parametrize("settings", ["keyint=15", "keyint=18:slices=2", "keyint=15:cabac=0:8x8dct=0"])
def test_no_loss_gives_a_garbled_image(settings):
    sent, period = packets(60, settings), int(re.match(r"keyint=(\d+)", settings)[1])
    for first, length in [(20, 1), (21, 3), (2 * period, 1), (2 * period - 2, 4), (period + 1, 12), (4, 32)]:
        numbers, reason = decoded(sent[:first] + sent[first + length :])
        next_key = -(-(first + length) // period) * period
        assert numbers == [*range(first), *range(next_key, 60)], (first, length)
        assert "lost packets" in reason or next_key == first + length


@pytest.mark.parametrize("settings", ["keyint=20:bframes=2:b-adapt=0", "keyint=10:intra-refresh=1:ref=1"])
def test_b_frames_and_rolling_refresh(settings):
    sent = packets(60, settings)
    assert decoded(sent) == (list(range(60)), "")
    for lost in range(20, 28):
        numbers, _ = decoded(sent[:lost] + sent[lost + 1 :])
        assert (sent[lost][0] in numbers, numbers[-1]) == (False, 59)


@pytest.mark.parametrize(
    "stamp_of_packet", [lambda n: n + 2 * (n > 14), lambda n: n + 15 * (n > 14), lambda n: n // 3 * 3]
)
def test_a_pause_or_a_burst_of_stamps_is_no_loss(stamp_of_packet):
    topic = VideoTopic()
    images = [x for index, data in packets() for x in topic.read(wrapped(PACKET, stamp_of_packet(index), data))]
    assert [image.encoding for image in images] == ["bgr8"] * 30


@pytest.mark.parametrize("encoding", ["mono8", "bayer_rggb8"])
def test_a_single_channel_is_read_from_the_y_plane(encoding):
    plane = np.ascontiguousarray(STREET[:, :90, 1])
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = 90, 64, "yuv420p", Fraction(1, 30)
    codec.options = {"crf": "0", "tune": "zerolatency"}
    (packet,) = codec.encode(av.VideoFrame.from_ndarray(np.vstack([plane, plane[:32] * 0]), "yuv420p"))
    message = wrapped(PACKET, 0, np.frombuffer(bytes(packet), np.uint8), f"h264;yuv420p;{encoding};{encoding}")
    (image,) = VideoTopic().read(message)
    assert (image.encoding, image.data.tolist()) == (encoding, plane.ravel().tolist())


def test_h264_in_an_image_with_no_encoding():
    topic = VideoTopic()
    images = [x for index, data in packets() for x in topic.read(wrapped(IMAGE, index, data, ""))]
    assert shown(frame_of("visible", image, 0) for image in images) == (list(range(30)), "")


def test_a_cut_packet_and_garbage():
    sent = list(packets())
    sent[4], sent[14] = (4, sent[4][1][: sent[4][1].size // 2]), (14, np.frombuffer(b"\0\0\1\x67\0\0", np.uint8))
    assert decoded(sent)[0] == [*range(4), *range(10, 14), *range(20, 30)]


def test_a_stream_without_key_frames_says_so():
    numbers, reason = decoded(packets(70, "keyint=100")[1:])
    assert (numbers, "until its next key frame" in reason) == ([], True)


def test_hevc():
    if av.library_versions["libavcodec"][0] < 62:
        pytest.skip("HEVC needs FFmpeg 8")
    sent = packets(30, "keyint=10:open-gop=0", "libx265")
    assert decoded(sent[:14] + sent[15:], "hevc;nv12;bgr8;bgr8")[0] == [*range(14), *range(20, 30)]


def test_another_codec_is_named():
    assert "carries av1 video" in decoded(packets(), "av1")[1]


def test_bag_and_doctor_tell_of_a_loss(tmp_path, capsys):
    sent = packets()
    assert cli("doctor", write(tmp_path / "whole", FOXGLOVE, sent, "/cam/image_raw/foxglove")) == 0
    assert "bgr8 96x64, 30.0 Hz" in capsys.readouterr().out
    assert cli("bag", write(tmp_path / "in", PACKET, sent[:16] + sent[17:]), "--output", tmp_path / "out") == 0
    summary = capsys.readouterr().out
    assert "dropped   3 (visible_corrupt)" in summary
    assert "the video has lost packets" in summary


def test_live(rig, tmp_path):
    from sensor_msgs import msg

    from harness import pixels

    rig.start(cameras="visible")
    rig.camera("visible", "visible/image_raw/compressed", msg.CompressedImage)
    fused, sent = rig.connect("fused/image"), packets()
    for index, data in sent[3:16] + sent[17:]:
        if index in (*range(10, 16), *range(20, 30)):
            rig.round_trip(fused, EPOCH + index * PERIOD, visible=CompressedImage("h264", data))
        else:
            rig.send("visible", CompressedImage("h264", data), EPOCH + index * PERIOD)
    assert [(stamp_of(x) - EPOCH) // PERIOD for x in fused] == [*range(10, 16), *range(20, 30)]
    rig.wait(lambda: "the video has lost packets" in rig.log)

    played = rig.listen("played/image_raw")
    bag = write(tmp_path / "in", PACKET, sent)
    rig.run(cli_command("play", bag, "--cameras", "visible", "--ros-args", "-r", "visible/image_raw:=played/image_raw"))
    rig.wait(lambda: played and stamp_of(played[-1]) == EPOCH + 29 * PERIOD)
    assert difference(pixels(played[-1]), view(29)).mean() < 4
