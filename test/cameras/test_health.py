"""The verdicts on a camera: facts, a freeze under fresh noise, a shutter, and covers on real drives."""

import math
from functools import cache
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import read_image, resize
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND
from cascade_fusion_ros.cameras.health import FrameContext, Health
from cascade_fusion_ros.cameras.health_checks import FLAT, constant_state
from cascade_fusion_ros.cameras.soiling import MOSTLY_BLOCKED, PATH_BLOCKED
from cascade_fusion_ros.pipeline.soiling_zones import soiling_zones
from cascade_fusion_ros.rig.rig import Rig

from support import read_pairs, shared

WIDTH, HEIGHT = SIZE = (320, 256)
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH] / np.array([HEIGHT, WIDTH])[:, None, None]
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((2 * HEIGHT, 2 * WIDTH), np.float32)
UNEVEN = cv2.resize(RNG.standard_normal((6, 8), np.float32), SIZE, interpolation=cv2.INTER_CUBIC)


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


@cache
def video(path):
    """Up to 4 s, at 10 Hz."""
    with av.open(str(shared(f"data/{path}.mp4"))) as file:
        return [resize(frame.to_ndarray(format="gray"), SIZE) for frame in islice(file.decode(video=0), 0, 120, 3)]


def drive(name="junction"):
    return video(f"drives/{name}/thermal")


def noisy(values, deviation=1.0):
    (top, left), (height, width) = RNG.integers(0, (HEIGHT, WIDTH)), values.shape
    return (values + deviation * NOISE[top : top + height, left : left + width] + 0.5).clip(0, 255).astype(np.uint8)


def covered(region, level=90):
    opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 6)
    return lambda image: noisy(image * (1 - opacity) + level * opacity)


def pose(x=0.0, yaw_deg=0.0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[0, 3] = cv2.Rodrigues(np.array([0, 0, math.radians(yaw_deg)]))[0], x
    return matrix


class Stream:
    """Gives one camera's images to `Health`, at 10 Hz unless told otherwise."""

    def __init__(self, camera="thermal", rig=None, rate_hz=10, **settings):
        self.camera, self.health = camera, Health(rig or [camera], FaultSettings(**settings))
        self.time_s, self.period_s = 0.0, 1 / rate_hz

    def play(self, images, odometry=lambda _: None, **context):
        """The state at each image, or "warning"."""
        verdicts, camera, health = [], self.camera, self.health
        for image in images:
            self.time_s += self.period_s
            health.add(camera, round(self.time_s * SECOND), round(self.time_s * SECOND), image)
            judged = health.judge({camera: image}, health.delivery())
            frame = FrameContext(self.time_s, pose=odometry(self.time_s), **context)
            state = health.watch({camera: image}, judged, frame)[camera]
            assert health.states()[camera] == state
            verdicts.append("warning" if state == "ok" and health.blockage(camera) else state)
        return verdicts


@pytest.mark.parametrize(
    ("value", "dtype", "state"),
    [
        (0, "u1", "black"),
        (255, "u1", "saturated"),
        (65535, "u2", "saturated"),
        ((0, 135, 0), "u1", FLAT),
        (-40, "i2", FLAT),
        (295.5, "f4", FLAT),
        (np.nan, "f4", "only NaN or infinity"),
    ],
)
def test_a_constant_image_fails_at_once_even_with_a_counter_in_its_margin(value, dtype, state):
    image = np.full((120, 160, *np.shape(value)), value, dtype)
    image[0, :8] = 7
    assert Stream().play([image]) == [state]
    image[61, 83:85] = 9
    image[61, 83] = 8
    assert constant_state(image) is None


@pytest.mark.parametrize("buffers", [1, 16, 32])
def test_a_driver_that_cycles_through_its_buffers_is_frozen_even_with_a_running_counter(buffers):
    ring = [noisy(drive()[0]) for _ in range(buffers)]
    images = [ring[index % buffers].copy() for index in range(buffers + 9)]
    for index, image in enumerate(images):
        image[0, 0] = image[-5, -5] = index
    assert Stream(rate_hz=30).play(images)[-1] == "frozen"
    assert set(Stream(rate_hz=30, detect_frozen=False).play(images)) == {"ok"}


@pytest.mark.parametrize(
    ("odometry", "earliest_s"),
    [(lambda t: pose(0.8 * t), 2.5), (lambda t: pose(-20 * t), 1), (lambda t: pose(yaw_deg=10 * t), 2)],
)
def test_an_image_that_stays_the_same_for_2_m_or_20_degrees_is_frozen_until_it_changes(odometry, earliest_s):
    def stale(count):
        return (cv2.putText(noisy(drive()[0], 2), f"{RNG.random():.4f}", (120, 120), 0, 0.3, 255) for _ in range(count))

    stream = Stream()
    assert earliest_s <= stream.play(stale(35), odometry).index("frozen") / 10 <= earliest_s + 0.5
    assert set(stream.play(stale(20), lambda _: odometry(3.5))) == {"frozen"}
    assert stream.play(drive()[10:15], odometry)[-1] == "ok"
    assert set(Stream(detect_frozen=False).play(stale(35), odometry)) == {"ok"}


def test_a_freeze_is_found_behind_a_video_codec():
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    encoder.options = {"crf": "26", "g": "4", "tune": "zerolatency", "threads": "1"}
    frames = (av.VideoFrame.from_ndarray(noisy(drive()[0]), "gray").reformat(format="yuv420p") for _ in range(30))
    images = [
        x.to_ndarray(format="gray") for y in frames for packet in encoder.encode(y) for x in decoder.decode(packet)
    ]
    assert Stream().play(images, pose)[-1] == "frozen"


@pytest.mark.parametrize(
    "odometry", [lambda _: None, lambda _: pose(*RNG.normal(0, 0.1, 2)), lambda t: pose(500 * (t > 2), 90 * (t > 2))]
)
def test_a_standing_vehicle_is_not_frozen_even_if_its_odometry_jitters_or_jumps(odometry):
    assert set(Stream().play((noisy(drive()[0]) for _ in range(100)), odometry)) == {"ok"}


def test_strong_edges_that_never_move_do_not_freeze_a_bland_scene():
    bordered = (np.pad(28000 + x.astype(np.uint16), ((0, 40), (15, 15))) for x in drive("highway"))
    assert set(Stream().play(bordered, lambda t: pose(20 * t))) == {"ok"}
    body = np.kron(RNG.integers(0, 255, (32, 40)), np.ones((8, 8)))
    images = (noisy(np.where(ROWS > 0.5, body, x / 5 + 100)) for x in drive("highway"))
    zones = soiling_zones(Rig(), "0,0.5 0.4,0.5 0.4,0.6 0.6,0.6 0.6,0.5 1,0.5 1,1 0,1")
    assert set(Stream(detect_blocked=False).play(images, lambda t: pose(20 * t), zones=zones)) == {"ok"}


@pytest.mark.parametrize("shutter", [lambda held: held, np.zeros_like, lambda held: noisy(110 + 0 * held, 1.5)])
def test_a_shutter_is_found_at_once_and_its_outage_is_measured(shutter):
    stream = Stream()
    stream.play(drive()[:15])
    assert "ok" not in stream.play(shutter(drive()[14]) for _ in range(13))[1:]
    assert stream.health.outage_s("thermal") == pytest.approx(1.3)
    assert set(stream.play(drive()[15:])) == {"ok"}
    assert stream.health.outage_s("thermal") == pytest.approx(0)


def test_a_camera_that_has_given_no_good_image_since_time_jumped_back_has_an_endless_outage():
    stream = Stream()
    stream.play(drive()[:15])
    stream.health.restart("thermal")
    stream.time_s = 0
    stream.play([np.zeros_like(drive()[0])])
    assert stream.health.outage_s("thermal") == math.inf


COVERS = {
    "cap": (lambda image: noisy(110 + 0 * image), MOSTLY_BLOCKED),
    "cap with gain control": (lambda _: cv2.equalizeHist(noisy(110 + 1.5 * UNEVEN + NOISE[0, :WIDTH])), MOSTLY_BLOCKED),
    "mud": (lambda _: noisy(110 + 20 * UNEVEN), MOSTLY_BLOCKED),
    "defocus": (lambda image: noisy(cv2.GaussianBlur(image, (0, 0), 10)), MOSTLY_BLOCKED),
    "rolling bars": (lambda _: noisy(120 + 60 * np.sin(50 * ROWS + 6 * RNG.random())), MOSTLY_BLOCKED),
    "splash on the path": (covered(np.hypot(COLUMNS - 0.5, 0.8 * (ROWS - 0.5)) < 0.22), PATH_BLOCKED),
    "one side": (covered(COLUMNS < 0.33), "warning"),
}


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("name", COVERS)
def test_a_cover_is_named_after_about_a_second_and_clears_within_one(camera, name):
    (cover, verdict), stream = COVERS[name], Stream(camera)
    scene = drive()
    if camera == "visible":
        scene = 40 * [resize(read_pairs("train/msrs", "*D.png", 1)[0][0][..., 1], SIZE)]
    verdicts = stream.play(map(cover, scene[:20]))
    assert (set(verdicts[:9]), set(verdicts[15:])) == ({"ok"}, {verdict})
    assert set(stream.play(map(noisy, scene[20:]))[9:]) == {"ok"}
    assert set(Stream(camera, detect_blocked=False).play(map(cover, scene[:20]))) == {"ok"}


@pytest.mark.parametrize("rate_hz", [0.5, 8.7, 60])
def test_a_real_capped_core_fails_at_any_rate(rate_hz):
    frames = [read_image(path) for path in sorted(shared("data/raw/capped/thermal").iterdir())]
    images = (frames[index % 12] + index // 12 for index in range(math.ceil(2 * rate_hz) + 1))
    assert Stream(rate_hz=rate_hz).play(images)[-1] == MOSTLY_BLOCKED


def test_a_cover_that_passes_in_half_a_second_is_nothing():
    images = [COVERS["mud"][0](image) if 15 <= index < 20 else image for index, image in enumerate(drive())]
    assert set(Stream().play(images)) == {"ok"}


def test_what_the_mask_marks_is_no_cover():
    images, zones = [*map(COVERS["one side"][0], drive())], soiling_zones(Rig(), "0,0 0.36,0 0.36,1 0,1")
    assert set(Stream().play(images, zones=zones)) == {"ok"}


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_camera_is_judged_upright_and_marked_on_its_own_pixels(turns):
    stream = Stream()
    stream.play((np.rot90(COVERS["one side"][0](image), -turns) for image in drive()), quarter_turns=turns)
    upright = np.rot90(stream.health.blockage("thermal").cells, turns)
    assert upright[:, :3].mean() > 0.6
    assert not upright[:, 5:].any()


def test_a_warning_changes_no_pixel_and_marks_the_operators_view():
    checked, unchecked = (Pipeline(cameras="thermal", threads=1, faults={"detect_blocked": x}) for x in (True, False))
    for index, image in enumerate(map(COVERS["one side"][0], drive()[:16])):
        result, plain = (pipeline.process(None, image, index / 10) for pipeline in (checked, unchecked))
    assert (result.cameras, list(result.notices)) == ({"thermal": "ok"}, ["thermal_blocked"])
    assert np.array_equal(result.fused, plain.fused)
    marked = (result.drawn() != plain.drawn()).any(2)[60:]
    assert marked[:, :100].any()
    assert not marked[:, 140:].any()


POOR_CAMERAS = [
    noisy,
    lambda x: resize(x, (160, 120)),
    lambda x: x[64:192, 80:240],
    lambda x: noisy(x / 5 + 150),
    lambda x: 29000 + noisy(0.4 * resize(x, (160, 120)) + 50, 5).astype(np.uint16),  # 1 K, with noise of 50 mK
    lambda x: np.where(RNG.random(x.shape) < 0.012, 65535, 28000 + 10 * x.astype(np.uint16)).astype(np.uint16),
]


@pytest.mark.parametrize("name", ["city", "junction", "highway", "roadworks", "square", "groups", "panning"])
def test_no_false_alarm_on_real_drives(name):
    speed_mps = 0 if name in ("square", "groups", "panning") else 15
    for camera in POOR_CAMERAS:
        assert set(Stream().play(map(camera, drive(name)), lambda t: pose(speed_mps * t))) == {"ok"}


def test_no_false_alarm_on_bland_raw_ground_or_in_smoke():
    ground = map(read_image, sorted(shared("data/raw/open-ground/thermal").iterdir()))
    assert set(Stream().play(ground, lambda t: pose(5 * t))) == {"ok"}
    assert set(Stream("visible").play(video("video/smoke-mp4/visible"))) == {"ok"}


def test_the_plain_back_of_a_lorry_is_no_cover():
    back = np.full((195, 140), 135, np.uint8)
    cv2.rectangle(back, (1, 1), (138, 193), 150, 2)
    back[:, 70], back[180:187, 12:24], back[180:187, 116:128] = 120, 220, 220
    images = [image.copy() for image in drive("roadworks")]
    for image in images:
        image[10:205, 90:230] = back
    assert set(Stream().play(map(noisy, images), lambda t: pose(5 * t))) == {"ok"}


def test_darkness_fails_a_visible_camera_only_if_nothing_at_all_is_seen_and_the_rig_has_no_other():
    for visible, _ in read_pairs("train/msrs", "*N.png", 8):
        night = resize(visible[..., 1], SIZE) / 2
        assert set(Stream("visible").play(noisy(night, 2) for _ in range(15))) == {"ok"}
    black = [noisy(np.full((HEIGHT, WIDTH), 3), 2) for _ in range(15)]
    assert Stream("visible").play(black)[-1] == "black"
    assert Stream("visible", CAMERAS).play(black)[-1] == "warning"


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (48, 2000), (60, 80), (1080, 1920)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_any_size_and_any_numbers_are_checked_without_an_error(shape, dtype):
    image = (1000 * RNG.random(shape)).astype(dtype)
    if image.dtype.kind == "f":
        image.flat[::7], image.flat[::11], image.flat[::13] = np.nan, np.inf, np.finfo(dtype).min
    assert Stream(rate_hz=2).play([image, -image], pose) == ["ok", "ok"]


def test_a_setting_that_cannot_be_applied_changes_nothing(tmp_path):
    stream = Stream()
    stream.play(map(COVERS["mud"][0], drive()[:15]))
    with pytest.raises(ModelError, match="cannot load the soiling model"):
        stream.health.change(FaultSettings(soiling_model=str(tmp_path / "absent.onnx")))
    assert stream.health.states() == {"thermal": MOSTLY_BLOCKED}
    stream.health.change(FaultSettings(detect_blocked=False))
    assert stream.health.states() == {"thermal": "ok"}
