import numpy as np
import pytest
from known_rigs import turned
from test_discovery import LINKS, rig_source, tf

from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.cameras.clock import SECOND
from cascade_fusion_ros.rig.lidar import LidarBuffer

BASE_FROM_LIDAR = turned((0, 0, 90), (1, 0, 2))
POLE = np.array([20.0, 3, 1, 1])  # in the odometry frame


def vehicle_at(time_s):
    return turned((0, 0, 20 * time_s), (10 * time_s, 0, 0))


def source_with_lidar(*, odometry=True):
    source = rig_source(links=[*LINKS, ("base_link", "velodyne", BASE_FROM_LIDAR)])
    for time_s in np.arange(0, 5, 0.05) if odometry else ():
        source.add_transforms(tf(("odom", "base_link", vehicle_at(time_s)), time_s=time_s), static=False)
    return source


def add_scan(lidar, time_s, frame="/velodyne", offset_s=0):
    points = np.linalg.solve(vehicle_at(time_s) @ BASE_FROM_LIDAR, POLE)[None, :3].astype(np.float32)
    lidar.add(points, round((time_s + offset_s) * SECOND), frame)


def faults_after(lidar, source, add, start_s=0):
    for time_s in np.arange(start_s, start_s + 2, 0.1):
        add(time_s)
        lidar.points_at(source, round(time_s * SECOND))
    return lidar.faults()


@pytest.mark.parametrize("time_s", [0.9, 1.03, 1.4])
def test_points_are_moved_to_the_image_s_stamp(time_s):
    lidar = LidarBuffer()
    for scan_s in (1.2, 1.0, 1.1):
        add_scan(lidar, scan_s)
    (point,) = lidar.points_at(source_with_lidar(), round(time_s * SECOND))
    assert point == pytest.approx(np.linalg.solve(vehicle_at(time_s), POLE)[:3], abs=0.01)


@pytest.mark.parametrize(("odometry", "limit_s"), [(True, 0.25), (False, 0.15)])
def test_a_stale_scan_is_not_used(odometry, limit_s):
    lidar, source = LidarBuffer(), source_with_lidar(odometry=odometry)
    add_scan(lidar, 1)
    assert lidar.points_at(source, round((0.99 + limit_s) * SECOND)) is not None
    assert lidar.points_at(source, round((1.01 + limit_s) * SECOND)) is None
    assert not lidar.faults()


def test_a_lidar_that_stops_is_a_warning_until_it_returns():
    lidar, source = LidarBuffer(), source_with_lidar()
    assert not faults_after(lidar, source, lambda time_s: add_scan(lidar, time_s))
    (fault,) = faults_after(lidar, source, lambda _: None, start_s=2)
    assert (fault.name, fault.level) == ("lidar_silent", Level.WARN)
    add_scan(lidar, 4)
    assert lidar.points_at(source, 4 * SECOND) is not None
    assert not lidar.faults()


@pytest.mark.parametrize("expected", [True, False])
def test_an_absent_lidar_is_a_warning_only_if_it_was_named(expected):
    faults = faults_after(LidarBuffer(expected=expected), source_with_lidar(), lambda _: None)
    assert [fault.name for fault in faults] == ["lidar_silent"] * expected


@pytest.mark.parametrize(
    ("scan", "name", "text"),
    [
        ({"frame": "velodyne_top"}, "lidar_no_transform", "'velodyne'"),
        ({"offset_s": 37}, "lidar_clock_offset", "ahead of"),
        ({"offset_s": -0.5}, "lidar_clock_offset", "0.50 s behind"),
    ],
)
def test_scans_that_cannot_be_used_are_explained(scan, name, text):
    lidar = LidarBuffer()
    (fault,) = faults_after(lidar, source_with_lidar(), lambda time_s: add_scan(lidar, time_s, **scan))
    assert (fault.name, text in fault.message) == (name, True)
