"""Cameras that show no scene, or half of one, on real drives."""

from functools import cache
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.monitor import Level, Monitor
from cascade_fusion_ros.base.settings import FusionSettings, build
from cascade_fusion_ros.cameras.blockage import MOSTLY_BLOCKED
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.pipeline.faults import camera_faults

from support import EPOCH, read_pairs, scene, shared

WIDTH, HEIGHT = SIZE = (320, 240)
PERIOD_S, FRAMES_IN_3_S = 8 / 30, 11
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((2 * HEIGHT, 2 * WIDTH), np.float32)
UNEVEN = cv2.resize(RNG.standard_normal((6, 8), np.float32), SIZE, interpolation=cv2.INTER_CUBIC)


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def noisy(values, deviation=0.75):
    top, left = RNG.integers(0, (HEIGHT, WIDTH))
    noise = NOISE[top : top + HEIGHT, left : left + WIDTH]
    return (values + deviation * noise + 0.5).clip(0, 255).astype(np.uint8)


def small(image):
    return cv2.resize(image if image.ndim == 2 else image[..., 1], SIZE, interpolation=cv2.INTER_AREA)


@cache
def film(path):
    with av.open(str(shared(f"data/{path}.mp4"))) as video:
        return [small(frame.to_ndarray(format="gray")) for frame in islice(video.decode(video=0), 0, 264, 8)]


@cache
def street(light):
    """Stills from a vehicle, which stand in for a drive with both cameras."""
    pairs = read_pairs("train/msrs", f"*{light}.png", 20)
    return {camera: [small(pair[index]) for pair in pairs] for index, camera in enumerate(CAMERAS)}


def covered(part, level=None):
    mask = np.zeros((HEIGHT, WIDTH), np.float32)
    mask[part] = 1
    mask = cv2.GaussianBlur(mask, (0, 0), 4)
    return lambda image: noisy(image * (1 - mask) + mask * np.float32(np.median(image) if level is None else level))


def rig(*names, **settings):
    return CaptureStage(build(FusionSettings, settings), {name: name for name in names}, Monitor())


def drive(cameras, streams, start=0, speed=None):
    captures = []
    for index, images in enumerate(zip(*streams.values(), strict=False), start):
        given, pose = dict(zip(streams, images, strict=True)), np.eye(4)
        pose[0, 3] = index * PERIOD_S * (speed or 0)
        captures.append(
            cameras.capture(
                given.get("visible"), given.get("thermal"), index * PERIOD_S, None if speed is None else pose
            )
        )
    return captures


def spoilt(streams, camera, spoil):
    return {name: map(spoil if name == camera else noisy, images[:FRAMES_IN_3_S]) for name, images in streams.items()}


def alarms(captures):
    return [(capture.failed, capture.notices) for capture in captures if capture.failed or capture.notices]


BLIND = {
    "capped behind its own gain control": lambda _: cv2.equalizeHist(noisy(110 + 1.5 * UNEVEN)),
    "capped, with a logo": lambda _: cv2.putText(noisy(110), "LOGO", (10, 230), 0, 0.5, 255),
    "muddy": lambda _: noisy(110 + 20 * UNEVEN),
    "out of focus": lambda image: noisy(cv2.GaussianBlur(image, (0, 0), 10)),
    "rolling bars": lambda _: noisy(120 + 60 * np.sin(np.arange(HEIGHT) / 5 + 6 * RNG.random())[:, None]),
    "mostly covered": covered(np.s_[:, :280]),
}


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("fault", BLIND)
def test_a_camera_that_shows_no_scene_fails_within_3_s_and_recovers(camera, fault):
    cameras, sound = rig(*CAMERAS), street("D")
    assert not alarms(drive(cameras, {name: images[-3:] for name, images in sound.items()}))
    last = drive(cameras, spoilt(sound, camera, BLIND[fault]), start=3)[-1]
    assert (list(last.failed), camera in last.images) == ([camera], False)
    assert [(fault.name, fault.level) for fault in camera_faults(cameras)] == [(f"{camera}_blind", Level.ERROR)]
    assert not alarms(drive(cameras, spoilt(sound, None, None), start=14)[1:])


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("place", [(5, 12), (120, 120)])
@pytest.mark.parametrize("deviation", [0, 1])
def test_a_picture_that_is_frozen_but_for_a_clock_and_noise(camera, place, deviation):
    def stale(_):
        return cv2.putText(noisy(street("D")[camera][0], deviation), f"{RNG.random():.4f}", place, 0, 0.3, 255)

    assert drive(rig(*CAMERAS), spoilt(street("D"), camera, stale))[-1].failed == {camera: "frozen"}
    assert not alarms(drive(rig(*CAMERAS, **{"faults.detect_frozen": False}), spoilt(street("D"), camera, stale)))


@pytest.mark.parametrize("buffers", [1, 16, 32])
@pytest.mark.parametrize("from_video", [False, True])
def test_a_lone_camera_that_repeats_all_but_a_counter_is_frozen_unless_we_decode_its_video(buffers, from_video):
    cameras, ring = rig("thermal"), [noisy(street("N")["thermal"][0]) for _ in range(buffers)]
    for index in range(buffers + 9):
        image, time_ns = ring[index % buffers].copy(), EPOCH + index * SECOND // 30
        image[0, 0] = image[-5, -5] = index
        for frames in cameras.intake.add(Frame("thermal", encode(image), time_ns, time_ns, from_video=from_video)):
            cameras.receive(frames)
    assert cameras.health.states() == {"thermal": "ok" if from_video else "frozen"}


@pytest.mark.parametrize(
    ("camera", "light", "part", "level", "share"),
    [
        ("thermal", "N", np.s_[100:], None, 0.58),
        ("thermal", "N", np.s_[:120], 200, 0.5),
        ("thermal", "D", np.s_[:, 220:], None, 0.31),
        ("visible", "D", np.s_[:, :160], 3, 0.5),
        ("visible", "D", np.s_[120:], None, 0.5),
    ],
)
def test_a_partly_blocked_camera_is_a_warning_and_that_part_is_left_out(camera, light, part, level, share):
    cameras, truth = rig(*CAMERAS), np.zeros((HEIGHT, WIDTH), bool)
    truth[part] = True
    last = drive(cameras, spoilt(street(light), camera, covered(part, level)))[-1]
    assert (last.failed, list(last.blocked), list(last.notices)) == ({}, [camera], [f"{camera}_blocked"])
    mask, image = last.blocked[camera], last.images[camera]
    assert mask.mean() == pytest.approx(cameras.blocked_fraction(camera)) == pytest.approx(share, abs=0.1)
    assert (mask & ~truth).mean() < 0.05
    assert (image.shape[:2], image.dtype, np.ptp(image[mask])) == (truth.shape, np.uint8, 0)
    assert image[mask].max() <= np.quantile(image[~mask], 0.7)
    (fault,) = camera_faults(cameras)
    assert (fault.level, f"{mask.mean():.0%}" in fault.message) == (Level.WARN, True)

    # It stays while the vehicle stands, and goes with the very frame that shows the scene there.
    halt = {name: [images[FRAMES_IN_3_S - 1]] * 9 for name, images in street(light).items()}
    assert all(x.blocked for x in drive(cameras, spoilt(halt, camera, covered(part, level)), start=FRAMES_IN_3_S))
    assert not cameras.capture(*(noisy(halt[name][0]) for name in CAMERAS), 19 * PERIOD_S + 0.03).blocked


@pytest.mark.parametrize("form", [np.uint16, np.int16, np.float32])
def test_deep_thermal_keeps_its_form_and_a_hot_cover_leaves_the_picture(form):
    pipeline, hot = Pipeline(device="cpu", threads=1), covered(np.s_[:, :160], 250)
    for index, (visible, thermal) in enumerate(islice(zip(*street("N").values(), strict=True), FRAMES_IN_3_S)):
        counts = (8000 + 10.0 * hot(thermal)).astype(form)
        counts.flags.writeable = False
        result = pipeline.process(visible, counts, index * PERIOD_S)
    assert (result.capture.images["thermal"].dtype, result.blocked[:, :130].all()) == (form, True)
    assert result.thermal[:, :130].mean() <= result.thermal[:, 180:].mean()


def test_a_lone_camera_has_the_rest_of_its_picture_and_odometry():
    road = {"thermal": film("drives/junction/thermal")}
    assert drive(rig("thermal"), spoilt(road, "thermal", covered(np.s_[:, :160])))[-1].blocked
    muddy = spoilt(road, "thermal", BLIND["muddy"])
    assert drive(rig("thermal"), muddy)[-1].failed == {"thermal": MOSTLY_BLOCKED}
    for speed, failed in (None, {}), (0, {}), (10, {"thermal": "frozen"}):
        stale = spoilt(road, "thermal", lambda _: noisy(road["thermal"][0]))
        assert drive(rig("thermal"), stale, speed=speed)[-1].failed == failed


def test_a_lens_that_clears_slowly_while_the_vehicle_stands_recovers():
    cameras, yard = rig("thermal"), film("drives/junction/thermal")[0]
    assert drive(cameras, {"thermal": (noisy(110 + 20 * UNEVEN) for _ in range(11))}, speed=10)[-1].failed
    thaw = (noisy((110 + 20 * UNEVEN) * (1 - clear) + yard * clear) for clear in np.linspace(0, 0.5, 60))
    assert not alarms(drive(cameras, {"thermal": thaw}, start=11, speed=0)[-9:])


def test_a_bus_that_both_cameras_see_alongside_is_no_cover():
    def beside(images):
        return (noisy(np.hstack([images[-1][:, :130], image[:, 130:]])) for image in images[:-1])

    assert not alarms(drive(rig(*CAMERAS), {name: beside(images) for name, images in street("D").items()}, speed=10))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_camera_on_its_side_has_its_sky_there(turns):
    def last(spoil):
        cameras, captures = rig("thermal"), []
        for index, image in enumerate(film("drives/roadworks/thermal")[:14]):
            captures.append(
                cameras.capture(None, np.rot90(spoil(image), -turns), index * PERIOD_S, quarter_turns=turns)
            )
        return captures[-1]

    assert not last(covered(np.s_[:100])).blocked
    upright = np.rot90(last(covered(np.s_[:, :160])).blocked["thermal"], turns)
    assert upright[:, :120].all()
    assert upright[:, 180:].mean() < 0.2


def with_bonnet(image):
    return noisy(np.vstack([image[:180], street("D")["visible"][0][60:120]]))


POOR = [noisy, lambda x: noisy(x / 4, 0), lambda x: noisy(0.15 * x, 1), lambda x: noisy(x / 5 + 150, 1.5), with_bonnet]


@pytest.mark.parametrize("name", ["city", "junction", "highway", "roadworks", "square", "groups", "panning"])
def test_no_false_alarm_on_a_lone_thermal_camera(name):
    images, speed = film(f"drives/{name}/thermal"), None if name in ("square", "groups", "panning") else 10
    for poor in POOR:
        assert not alarms(drive(rig("thermal"), {"thermal": map(poor, images)}, speed=speed))


@pytest.mark.parametrize("name", ["day-mp4", "smoke-mp4", "D", "N"])
def test_no_false_alarm_on_a_pair_in_darkness_fog_or_smoke(name):
    streams = street(name) if len(name) == 1 else {camera: film(f"video/{name}/{camera}") for camera in CAMERAS}
    for poor in POOR:
        for thermal in noisy, poor:
            both = {"visible": map(poor, streams["visible"]), "thermal": map(thermal, streams["thermal"])}
            assert not alarms(drive(rig(*CAMERAS), both))


def test_smoke_before_a_standing_rig_is_no_fault_of_a_thermal_camera_that_sees_nothing_move():
    smoke, yard = film("video/smoke-mp4/visible"), film("video/smoke-mp4/thermal")[0]
    streams = {"visible": map(noisy, 2 * (smoke + smoke[::-1])), "thermal": map(noisy, 120 * [yard])}
    assert not alarms(drive(rig(*CAMERAS), streams))


def test_a_smooth_scene_is_no_bare_one():
    assert not alarms(drive(rig("thermal"), {"thermal": [scene(seed)[1] for seed in range(20)]}))


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (60, 80), (1080, 1920)])
def test_any_size_and_any_numbers_are_looked_at(shape):
    cameras = rig("thermal")
    for index in range(3):
        image = RNG.random(shape, np.float32)
        image.flat[::7], image.flat[::11] = np.nan, np.inf
        assert not cameras.capture(None, image, index).blocked
