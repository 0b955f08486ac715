"""Reading and writing sensor_msgs/PointCloud2, in whatever layout a lidar or a depth camera uses."""

from typing import Any

import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.messages.wire import message_bytes, new_message, stored_header

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_DATATYPES = {"u4": 6, "f4": 7, "f8": 8}  # PointField's constants, by NumPy's name for the type
_FLOATS = {_DATATYPES[name]: np.dtype(name) for name in ("f4", "f8")}
_XYZ = np.dtype([(axis, "<f4") for axis in "xyz"])


def read_points(message: Any) -> Array:
    """The returns of a cloud from rclpy or rosbags, as an N x 3 float32 array in metres, in the message's frame.

    Drivers mark a missing return with NaN, infinity or a point at the origin, and all of these are left out.
    The array is column-major, which makes both the copy and a later transform fast.
    """
    rows, columns, point_step = message.height, message.width, message.point_step
    if not rows * columns:
        return np.empty((0, 3), np.float32)
    data = np.frombuffer(message.data, np.uint8)
    # Some drivers leave row_step wrong. It matters only when the rows are padded.
    row_step = columns * point_step
    if data.size > rows * row_step:
        row_step = max(row_step, message.row_step)
    if data.size < (needed := (rows - 1) * row_step + columns * point_step):
        raise FrameError(Cause.TRUNCATED, f"the point cloud holds {data.size} bytes, and its layout needs {needed}")
    layouts = [_coordinate_layout(message, axis) for axis in "xyz"]
    coordinates = np.empty((3, rows, columns), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for plane, (dtype, offset) in zip(coordinates, layouts, strict=True):
            plane[:] = np.ndarray((rows, columns), dtype, data, offset, (row_step, point_step))
        coordinates = coordinates.reshape(3, -1)
        squared_range = np.einsum("ij,ij->j", coordinates, coordinates)
    is_return = (squared_range > 0) & (squared_range < np.inf)
    return (coordinates if is_return.all() else coordinates.compress(is_return, axis=1)).T


def _coordinate_layout(message: Any, axis: str) -> tuple[np.dtype[Any], int]:
    """The number type of one coordinate, and its offset within a point."""
    field = next((field for field in message.fields if field.name.lower() == axis), None)
    if field is None or field.datatype not in _FLOATS:
        names = ", ".join(field.name for field in message.fields[:20]) or "none"
        raise FrameError(Cause.BAD_ENCODING, f"the point cloud has no floating-point {axis}; its fields are {names}")
    dtype = _FLOATS[field.datatype].newbyteorder(">" if message.is_bigendian else "<")
    if field.offset + dtype.itemsize > message.point_step:
        raise FrameError(Cause.BAD_STEP, f"the field {axis} does not fit in a point_step of {message.point_step} bytes")
    return dtype, field.offset


def point_cloud_bytes(points: Array, stamp_ns: int, frame_id: str) -> bytes:
    """An unorganised cloud, from an N x 3 array or from a structured array with a field for each of the cloud's."""
    if points.dtype.fields is None:
        points = np.ascontiguousarray(points, "<f4").reshape(-1, 3).view(_XYZ)
    fields = [
        new_message("sensor_msgs/msg/PointField", name, offset, _DATATYPES[dtype.str[1:]], 1)
        for name, (dtype, offset, *_) in (points.dtype.fields or {}).items()
    ]
    data, header = points.ravel().view(np.uint8), stored_header(stamp_ns, frame_id)
    is_dense = all(np.isfinite(points[axis]).all() for axis in "xyz")
    return message_bytes(POINT_CLOUD, header, 1, points.size, fields, False, points.itemsize, data.size, data, is_dense)
