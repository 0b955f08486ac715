import cv2
import numpy as np
import pytest
from known_rigs import BASE_FROM_VISIBLE, LENSES, THERMAL, THERMAL_FROM_VISIBLE, Lens, misses, road, turned, wall
from rosbags.typesys import Stores, get_typestore

from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.rig.poses import BODY_FROM_OPTICAL
from cascade_fusion_ros.rig.source import Mounting, RigSource

TYPES = {name.split("/")[-1]: kind for name, kind in get_typestore(Stores.ROS2_HUMBLE).types.items()}
VISIBLE, SCENE = LENSES["plumb_bob"], np.vstack([wall(), road()])
BASE_FROM_THERMAL = BASE_FROM_VISIBLE @ np.linalg.inv(THERMAL_FROM_VISIBLE)
TO_BODY = BODY_FROM_OPTICAL.T


def header(frame, time_s=0):
    return TYPES["Header"](TYPES["Time"](*divmod(round(time_s * SECOND), SECOND)), frame)


def info(lens, frame, r=(0,) * 9, p=(0,) * 12, binning=0, roi=(0, 0, 0, 0)):
    matrices = (np.ravel(values).astype(float) for values in (lens.d, lens.k, r, p))
    window = TYPES["RegionOfInterest"](roi[0], roi[1], roi[3], roi[2], False)
    return TYPES["CameraInfo"](header(frame), *lens.size[::-1], lens.model, *matrices, binning, binning, window)


def tf(*links, time_s=0):
    transforms = []
    for parent, child, matrix in links:
        axis = cv2.Rodrigues(matrix[:3, :3])[0].ravel()
        angle = np.linalg.norm(axis)
        rotation = TYPES["Quaternion"](*axis * np.sinc(angle / 2 / np.pi) / 2, np.cos(angle / 2))
        transform = TYPES["Transform"](TYPES["Vector3"](*matrix[:3, 3]), rotation)
        transforms.append(TYPES["TransformStamped"](header(parent, time_s), child, transform))
    return TYPES["TFMessage"](transforms)


LINKS = ("base_link", "cam", BASE_FROM_VISIBLE), ("base_link", "lwir", BASE_FROM_THERMAL)


def rig_source(visible=None, thermal=None, links=LINKS, **values):
    source = RigSource(Parameters().changed(values))
    source.add_info("visible", visible or info(VISIBLE, "cam"))
    source.add_info("thermal", thermal or info(THERMAL, "lwir"))
    assert source.latest.description
    source.add_transforms(tf(*links), static=True)
    return source


def test_the_rig_appears_as_its_parts_arrive():
    source = RigSource(Parameters().changed({"base_frame": "/base_link", "base_height_m": 0.3}))
    assert "no CameraInfo of the visible camera" in source.latest.description
    source.add_info("visible", info(VISIBLE, "/cam"))
    lowered = turned((0, 0, 0), (0, 0, -0.3))
    source.add_transforms(tf(("/base_link", "cam", lowered @ BASE_FROM_VISIBLE)), static=True)
    assert source.latest.camera.size == VISIBLE.size
    assert source.latest.road_from_camera == pytest.approx(BASE_FROM_VISIBLE)
    source.add_info("thermal", info(THERMAL, ""))
    assert "thermal camera's frame_id is empty" in source.latest.description
    source.add_image("thermal", "/lwir/image_raw", "lwir")
    assert "TF does not connect 'cam' and 'lwir'" in source.latest.description
    assert source.latest.calibration is None
    source.add_transforms(tf(("lwir", "base_link", np.linalg.inv(lowered @ BASE_FROM_THERMAL))), static=True)
    assert source.latest.description.startswith("rig from CameraInfo")
    assert misses(source.latest.calibration, SCENE).max() < 0.2


def test_nothing_is_rebuilt_until_it_really_changes():
    source = rig_source()
    before = source.latest.calibration, source.latest.camera, source.latest.road_from_camera
    for step in range(3):
        source.add_info("visible", info(VISIBLE, "cam"))
        shaken = turned((0, 0, 0), (1e-5 * step, 0, 0)) @ BASE_FROM_THERMAL
        source.add_transforms(
            tf(("odom", "base_link", turned((0, 0, step))), ("base_link", "lwir", shaken)), static=True
        )
        now = source.latest.calibration, source.latest.camera, source.latest.road_from_camera
        assert (now[0] is before[0], now[1] is before[1], np.array_equal(now[2], before[2])) == (True, True, True)
    source.add_transforms(
        tf(*((a, b, turned((0, 0, 30)) @ matrix) for a, b, matrix in LINKS)), static=True
    )  # a head that pans
    assert source.latest.calibration is before[0]
    assert source.latest.road_from_camera == pytest.approx(turned((0, 0, 30)) @ BASE_FROM_VISIBLE)
    source.add_transforms(tf(("base_link", "lwir", turned((0, 0, 31)) @ BASE_FROM_THERMAL)), static=True)
    assert source.latest.calibration != before[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": [0] * 9, "d": [], "model": ""}, "uncalibrated"),
        ({"size": (0, 0)}, "uncalibrated"),
        ({"k": np.eye(3)}, "placeholder"),
        ({"k": [1, 0, 320, 0, 1, 256, 0, 0, 1]}, "placeholder"),
        ({"k": [500, 0, 0, 0, 500, 0, 0, 0, 1]}, "placeholder"),
        ({"k": [np.nan] * 9}, "NaN"),
        ({"k": [767.942728, 0, 317.244746, 0, 767.068789, 231.644928, 0, 0, 1]}, "example file"),
        ({"d": [np.nan] * 5}, "finite"),
        ({"d": [0.1] * 12, "model": "rational_polynomial"}, "8 coefficients"),
        ({"model": "double_sphere"}, "'double_sphere' is none of"),
    ],
)
def test_a_placeholder_is_no_calibration(change, cause):
    source = rig_source(thermal=info(THERMAL._replace(**change), "lwir"))
    assert source.latest.calibration is None
    assert "thermal CameraInfo" in source.latest.description
    assert cause in source.latest.description
    assert source.latest.camera is not None
    assert source.latest.road_from_camera == pytest.approx(BASE_FROM_VISIBLE)


@pytest.mark.parametrize(
    ("frame", "links", "cause"),
    [
        ("cam", LINKS, "both cameras name the frame 'cam'"),
        ("lwir", [("cam", "lwir", turned((0, 0, 0), (120, 0, 0)))], "must be in metres"),
        ("lwir", [("cam", "lwir", turned((0, 170, 0)))], "outside the visible image"),
        ("lwir", [("cam", "a", np.eye(4)), ("a", "cam", np.eye(4))], "does not connect"),
    ],
)
def test_frames_that_give_no_pose_are_named(frame, links, cause):
    source = rig_source(thermal=info(THERMAL, frame), links=links)
    assert source.latest.calibration is None
    assert cause in source.latest.description


def test_body_frames_are_recognised():
    mixed = rig_source(links=[LINKS[0], ("base_link", "lwir", BASE_FROM_THERMAL @ TO_BODY)])
    assert "'lwir' as a body frame" in mixed.latest.description
    assert misses(mixed.latest.calibration, SCENE).max() < 0.2
    link = "cam_link", "lwir_link", BODY_FROM_OPTICAL @ np.linalg.inv(THERMAL_FROM_VISIBLE) @ TO_BODY
    alone = rig_source(info(VISIBLE, link[0]), info(THERMAL, link[1]), [link])
    assert misses(alone.latest.calibration, wall()).max() < 0.2
    assert alone.latest.road_from_camera is None
    assert "no ground" in alone.latest.description


def test_a_base_frame_at_the_cameras_height_is_no_ground():
    source = rig_source(links=[(a, b, turned((0, 0, 0), (0, 0, -1.5)) @ matrix) for a, b, matrix in LINKS])
    assert source.latest.road_from_camera is source.latest.calibration.base_from_visible is None
    assert "not above base_link" in source.latest.description


def test_binning_and_roi():
    source = rig_source(info(VISIBLE, "cam", binning=2, roi=(100, 40, 1000, 600)))
    binned = Lens.of((500, 300), 450, 452.5, (652 - 100.5) / 2, (351 - 40.5) / 2, VISIBLE.model, VISIBLE.d)
    assert misses(source.latest.calibration, SCENE, binned).max() < 0.2


@pytest.mark.parametrize("stated", [512, 516])
def test_telemetry_rows_count_only_if_the_info_has_them(stated):
    k = np.add(THERMAL.k, np.eye(9)[5] * 3 * (stated > 512))
    source = rig_source(
        thermal=info(THERMAL._replace(size=(640, stated), k=k), "lwir"),
        **{"thermal.crop_top": 3, "thermal.crop_bottom": 1},
    )
    assert misses(source.latest.calibration, SCENE).max() < 0.2


@pytest.mark.parametrize("origin", ["TF", "stereo baseline"])
@pytest.mark.parametrize("rectified", [False, True])
def test_a_pair_that_opencv_rectified(origin, rectified):
    lenses = [x for lens in (VISIBLE, THERMAL) for x in (np.reshape(lens.k, (3, 3)), np.array(lens.d))]
    pose = THERMAL_FROM_VISIBLE[:3, :3].copy(), THERMAL_FROM_VISIBLE[:3, 3:].copy()
    r1, r2, p1, p2, *_ = cv2.stereoRectify(*lenses, VISIBLE.size, *pose)
    infos = info(VISIBLE, "cam", r1, p1), info(THERMAL, "lwir" if origin == "TF" else "cam", r2, p2)
    source = rig_source(*infos, **{"visible.lens": "rectified" if rectified else "raw"})
    assert origin in source.latest.description
    seen, turn = VISIBLE, np.eye(4)
    if rectified:
        seen, turn[:3, :3] = Lens(VISIBLE.size, p1[:, :3].ravel(), "plumb_bob", [0.0] * 5), r1
    assert (
        misses(source.latest.calibration, road() @ turn[:3, :3].T, seen, pose=THERMAL_FROM_VISIBLE @ turn.T).max() < 0.5
    )


def moving(*samples, child="base_link", parent="odom", **values):
    """A rig that has heard of these times and poses on /tf."""
    source = rig_source(links=LINKS if child == "base_link" else [], **values)
    for time_s, pose in samples:
        source.add_transforms(tf((parent, child, pose), time_s=time_s), static=False)
    return lambda time_s: source.at(round(time_s * SECOND))


def test_a_pan_head_is_read_at_the_frames_stamp():
    samples = [(10 + n / 10, turned((0, 0, 3 * n)) @ BASE_FROM_VISIBLE) for n in range(10)]
    at = moving(*samples, child="cam", parent="base_link")
    # Between two samples, a little past the last, long after it, and on another clock.
    for time_s, degrees in ((10.25, 7.5), (10.0, 0), (10.95, 28.5), (20, 27), (-100, 27)):
        assert at(time_s).road_from_camera == pytest.approx(turned((0, 0, degrees)) @ BASE_FROM_VISIBLE, abs=2e-3)


def test_odometry_counts_only_while_it_is_measured():
    at = moving(*((10 + n / 50, turned((0, 0, 0), (n / 5, 0, 0.3))) for n in range(51)), base_height_m=0.3)
    assert at(10.51).pose[:3, 3] == pytest.approx((5.1, 0, 0))
    assert at(11.1).pose[:3, 3] == pytest.approx((11, 0, 0))
    assert at(11.5).pose is at(500).pose is None
    assert rig_source(links=[*LINKS, ("odom", "base_link", np.eye(4))]).latest.pose is None
    assert moving((1, np.eye(4)), parent="map", odom_frame="map")(1).pose == pytest.approx(np.eye(4))


@pytest.mark.parametrize("height", [1.4, -0.3])
def test_tf_says_where_a_rear_camera_looks_whatever_height_is_stated(height):
    rear = turned((0, 0, 180), (-1, 0, height)) @ BODY_FROM_OPTICAL
    pose = moving((0, rear), child="cam", parent="base_link", camera_height_m=1.1)(0).road_from_camera
    assert (pose[0, 2], pose[0, 3], pose[2, 3]) == pytest.approx((-1, -1, height if height > 0 else 1.1))


def test_a_stated_height_waits_for_tf_that_may_be_on_its_way():
    source = rig_source(links=[], camera_height_m=1.1)
    source.await_transforms(True)
    assert source.latest.road_from_camera is None
    source.await_transforms(False)
    assert source.latest.road_from_camera[2, 3] == 1.1


def test_a_change_reads_only_its_own_file_and_a_refused_one_changes_nothing(tmp_path):
    rig_source().latest.calibration.save(tmp_path / "rig.yaml")
    parameters = Parameters().changed({"calibration": str(tmp_path / "rig.yaml")})
    source = RigSource(parameters)
    calibration = source.latest.calibration
    (tmp_path / "rig.yaml").unlink()
    with source.changing(parameters.changed({"base_frame": "car"})):
        pass
    with pytest.raises(KeyError), source.changing(parameters.changed({"base_frame": "bus"})):
        raise KeyError
    assert (source.latest.calibration is calibration, source.latest.base.frame) == (True, "car")


def test_a_thermal_camera_alone_takes_its_own_lens_and_pose_without_its_telemetry():
    k = np.add(THERMAL.k, np.eye(9)[5] * 3)
    rig = rig_source(
        thermal=info(THERMAL._replace(size=(640, 515), k=k), "lwir"), cameras="thermal", **{"thermal.crop_top": 3}
    ).latest
    view = rig.view((640, 512))
    assert (rig.calibration, view.camera.centre) == (None, pytest.approx((THERMAL.k[2], THERMAL.k[5])))
    assert view.base_from_camera == pytest.approx(BASE_FROM_THERMAL)
    assert "does not fit images of 640x360" in rig.range_status((640, 360))


def test_a_node_behind_a_thermal_rig_takes_that_camera_from_the_same_calibration(tmp_path):
    rig_source().latest.calibration.save(tmp_path / "rig.yaml")
    shared = Parameters().changed({"calibration": str(tmp_path / "rig.yaml")})
    fusion, detector = RigSource(shared.changed({"cameras": "thermal"})), RigSource(shared.without_fusion())
    detector.add_mounting(Mounting.model_validate_json(fusion.mounting.model_dump_json(exclude_defaults=True)))
    assert detector.latest.camera == fusion.latest.camera
    assert detector.latest.road_from_camera == pytest.approx(BASE_FROM_THERMAL)


def test_a_late_transform_costs_no_history_and_a_new_epoch_replaces_it():
    def driven(start_s, speed):
        return [(start_s + n / 10, turned((0, 0, 0), (speed * n / 10, 0, 0))) for n in range(11)]

    assert moving(*driven(100, 5), (50, np.eye(4)))(100.55).pose[0, 3] == pytest.approx(2.75)
    replayed = moving(*driven(100, 5), *driven(98, 2))
    assert (replayed(98.55).pose[0, 3], replayed(100.55).pose) == (pytest.approx(1.1), None)


@pytest.mark.parametrize(("value", "reason"), [(0, "K or the size is zero"), (np.nan, "NaN")])
def test_camera_info_that_turns_bad_is_a_fault_until_it_recovers(value, reason):
    source = rig_source()
    assert source.latest.range_fault(VISIBLE.size) is source.latest.registration_fault is None
    source.add_info("visible", info(VISIBLE._replace(k=[value] * 9), "cam"))
    fault = source.latest.range_fault(VISIBLE.size)
    assert (fault.level, reason in fault.message) == (Level.ERROR, True)
    source.add_info("visible", info(VISIBLE, "cam"))
    source.add_info("thermal", info(THERMAL._replace(k=[value] * 9), "lwir"))
    assert source.latest.range_fault(VISIBLE.size) is None
    assert reason in source.latest.registration_fault.message


def test_a_rig_that_was_never_set_up_for_ranges_has_no_fault():
    assert RigSource(Parameters()).latest.range_fault((640, 480)) is None


def test_a_missing_frame_is_reported_with_the_likely_ones_and_the_parameter():
    clutter = [("car/base_link", f"wheel_{n}", np.eye(4)) for n in range(30)]
    links = [*clutter, ("car/base_link", "cam", BASE_FROM_VISIBLE), ("car/odom", "car/base_link", np.eye(4))]
    status = rig_source(links=links).latest.range_status(None)
    assert all(text in status for text in ("'car/base_link'", "'cam'", "and others", "set base_frame"))
    status = rig_source(links=links, base_frame="car/base_link").latest.range_status(None)
    assert all(text in status for text in ("without odometry", "'car/odom'", "set odom_frame"))


@pytest.mark.parametrize("prefix", ["", "robot/", "a200_"])
@pytest.mark.parametrize("footprint_is_parent", [True, False])
def test_base_footprint_gives_the_base_frame_s_height_unless_that_is_stated(prefix, footprint_is_parent):
    base, footprint, lift = f"{prefix}base_link", f"{prefix}base_footprint", turned((0, 0, 0), (0, 0, 0.5))
    link = (footprint, base, lift) if footprint_is_parent else (base, footprint, np.linalg.inv(lift))
    links = [link, (base, "cam", np.linalg.inv(lift) @ BASE_FROM_VISIBLE)]
    rig = rig_source(links=links, base_frame=base).latest
    assert (rig.base, rig.road_from_camera) == ((base, pytest.approx(0.5)), pytest.approx(BASE_FROM_VISIBLE))
    assert rig_source(links=links, base_frame=base, base_height_m=0.2).latest.base.height_m == 0.2
