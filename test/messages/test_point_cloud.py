"""PointCloud2 in the layouts of the common drivers. These tests need no ROS."""

from dataclasses import replace

import numpy as np
import pytest

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, point_cloud_bytes, read_points
from cascade_fusion_ros.messages.wire import message_bytes, new_message, read_message, stored_header

POINTS = np.random.default_rng(0).uniform(-50, 50, (4 * 6, 3)).astype(np.float32)
MISSING = [1, 8, 23]
IS_RETURN = ~np.isin(np.arange(len(POINTS)), MISSING)


def cloud(points=POINTS, step=16, rows=1, offsets=(0, 4, 8), dtype="<f4", row_padding=0):
    """Every byte that is not a coordinate is 255, which reads as NaN."""
    dtype, columns = np.dtype(dtype), len(points) // rows
    data = np.full((rows, columns * step + row_padding), 255, np.uint8)
    for values, offset in zip(points.T, offsets, strict=True):
        np.ndarray((rows, columns), dtype, data, offset, (data.shape[1], step))[:] = values.reshape(rows, columns)
    datatype = {4: 7, 8: 8}[dtype.itemsize]
    fields = [("intensity", 12, 2), *zip("xyz", offsets, [datatype] * 3, strict=True)]
    fields = [new_message("sensor_msgs/msg/PointField", *field, 1) for field in fields]
    layout = rows, columns, fields, dtype.byteorder == ">", step, data.shape[1]
    return read_message(
        message_bytes(POINT_CLOUD, stored_header(0, "lidar"), *layout, data.ravel(), False), POINT_CLOUD
    )


@pytest.mark.parametrize(
    ("missing", "layout"),
    [
        pytest.param(np.nan, {"step": 22, "rows": 4}, id="Velodyne"),
        pytest.param(np.nan, {"step": 48, "rows": 4}, id="Ouster"),
        pytest.param(0, {"step": 26}, id="Livox"),
        pytest.param(np.nan, {"step": 26}, id="Hesai"),
        pytest.param(0, {"step": 32}, id="Autoware PointXYZIRCAEDT"),
        pytest.param(0, {"step": 16}, id="Autoware PointXYZIRC"),
        pytest.param(np.inf, {"step": 20, "rows": 6, "row_padding": 7}, id="padded rows"),
        pytest.param(np.nan, {"step": 17, "offsets": (13, 1, 5), "dtype": ">f4"}, id="big endian, in another order"),
        pytest.param(1e300, {"step": 40, "offsets": (16, 24, 32), "dtype": "<f8"}, id="float64"),
    ],
)
def test_each_layout_gives_its_returns_alone(missing, layout):
    points = POINTS.astype(float)
    points[MISSING] = missing
    returns = read_points(cloud(points, **layout))
    assert returns.dtype == np.float32
    assert np.array_equal(returns, POINTS[IS_RETURN])


@pytest.mark.parametrize("row_step", [0, 16, 10**6])
def test_a_wrong_row_step_is_harmless_when_the_rows_are_not_padded(row_step):
    assert np.array_equal(read_points(replace(cloud(rows=4), row_step=row_step)), POINTS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 2**32 - 1, "height": 2**32 - 1}, "holds 384 bytes"),
        ({"width": 2**32 - 1, "point_step": 0}, "does not fit in a point_step of 0"),
        ({"point_step": 10}, "the field z does not fit"),
        ({"fields": cloud().fields[:3]}, "no floating-point z; its fields are intensity, x, y"),
    ],
)
def test_a_cloud_that_cannot_be_read_says_why(change, cause):
    with pytest.raises(FrameError, match=cause):
        read_points(replace(cloud(), **change))


@pytest.mark.parametrize("points", [POINTS, POINTS[:0], np.asfortranarray(POINTS, float)])
def test_what_is_written_reads_back(points):
    assert np.array_equal(read_points(read_message(point_cloud_bytes(points, 7, "lidar"), POINT_CLOUD)), points)
