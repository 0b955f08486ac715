"""Reading the files of Kalibr and of ROS's camera_calibration."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import build
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, other_camera
from cascade_fusion_ros.cameras.topics import THERMAL_TOPIC
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import Pose

_VISIBLE_TOPIC = re.compile(r"visible|rgb|colou?r")
_KALIBR_LENSES = {"radtan": "plumb_bob", "none": "plumb_bob", "equidistant": "equidistant", "equi": "equidistant"}
_LowerCase = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class Imported(NamedTuple):
    rig: dict[str, Any]  # the fields of a CameraPair
    notes: list[str]  # for the user


class _ExternalFormat(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _KalibrCamera(_ExternalFormat):
    camera_model: _LowerCase
    distortion_model: _LowerCase
    intrinsics: list[float]
    distortion_coeffs: list[float] = []
    resolution: tuple[int, int]
    rostopic: str = ""
    t_cn_cnm1: Pose | None = None
    t_cam_imu: Pose | None = None
    timeshift_cam_imu: float | None = None


def _matrix(min_length: int, max_length: int) -> Any:
    """The type of a matrix in a camera_calibration file, whose numbers stand under the key `data`."""
    unwrap = BeforeValidator(lambda value: lower_keys(value).get("data") if isinstance(value, dict) else value)
    return Annotated[tuple[float, ...], Field(min_length=min_length, max_length=max_length), unwrap]


class _CameraFile(_ExternalFormat):
    image_width: int
    image_height: int
    camera_matrix: _matrix(9, 9)  # type: ignore[valid-type]
    distortion_model: _LowerCase = ""
    camera_model: _LowerCase = ""  # some versions of the calibrator write the distortion model under this name
    distortion_coefficients: _matrix(0, 14)  # type: ignore[valid-type]
    rectification_matrix: _matrix(9, 9) = (0.0,) * 9  # type: ignore[valid-type]
    projection_matrix: _matrix(12, 12) = (0.0,) * 12  # type: ignore[valid-type]


def lower_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in values.items()}


def is_camchain(values: Mapping[str, Any]) -> bool:
    return "cam0" in values


def read_camchain(path: Path, visible: str | None = None, thermal: str | None = None) -> Imported:
    """`visible` and `thermal` choose the cameras, by their topics or by names such as cam0."""
    values, what = lower_keys(read_yaml(path)), f"Kalibr camchain {path}"
    chain: dict[str, _KalibrCamera] = {}
    while isinstance(entry := values.get(name := f"cam{len(chain)}"), dict):
        chain[name] = build(_KalibrCamera, lower_keys(entry), f"{name} in the {what}")
    if len(chain) < 2:
        raise InputError(f"the {what} must have cam0 and cam1; calibrate both cameras in one run of Kalibr")
    names = _assign_cameras(
        {name: entry.rostopic for name, entry in chain.items()}, {"visible": visible, "thermal": thermal}
    )
    rig: dict[str, Any] = {camera: _kalibr_model(chain[name], f"{name} in {path}") for camera, name in names.items()}
    rig["thermal_from_visible"] = _thermal_from_visible(chain, names["visible"], names["thermal"], what).tolist()
    notes = [f"{camera} is {name} {chain[name].rostopic}".strip() for camera, name in names.items()]
    first, second = (chain[names[camera]].timeshift_cam_imu for camera in CAMERAS)
    if first is not None and second is not None:  # Kalibr adds each to its camera's stamps
        notes.append(
            f"Kalibr measured a time shift, which is not applied; set sync.thermal_offset_s to {second - first:.4f}"
        )
    return Imported(rig, notes)


def _assign_cameras(topics: Mapping[str, str], wanted: Mapping[Camera, str | None]) -> dict[Camera, str]:
    """The camchain's name for each of our cameras, by the user's choice or else by its topic."""
    candidates: dict[Camera, list[str]] = {}
    for camera, pattern in zip(CAMERAS, (_VISIBLE_TOPIC, THERMAL_TOPIC), strict=True):
        if choice := wanted[camera]:
            candidates[camera] = [x for x, topic in topics.items() if choice.strip("/") in (x, topic.strip("/"))]
        else:
            candidates[camera] = [x for x, topic in topics.items() if pattern.search(topic.lower())]
    # A choice outranks a guess, and "thermal" in a topic outranks "color".
    yielding: Camera = "thermal" if wanted["visible"] and not wanted["thermal"] else "visible"
    candidates[yielding] = [name for name in candidates[yielding] if name not in candidates[other_camera(yielding)]]
    for camera in CAMERAS:
        if not candidates[camera] and not wanted[camera]:
            candidates[camera] = [name for name in topics if name not in candidates[other_camera(camera)]]
    if any(len(names) != 1 for names in candidates.values()):
        raise InputError(
            f"cannot tell the visible and the thermal camera among {', '.join(map(' '.join, topics.items()))}; "
            "name them to 'cascade-fusion calibrate --kalibr' with --visible-topic and --thermal-topic"
        )
    return {camera: names[0] for camera, names in candidates.items()}


def _kalibr_model(entry: _KalibrCamera, what: str) -> dict[str, Any]:
    if entry.camera_model != "pinhole" or entry.distortion_model not in _KALIBR_LENSES:
        raise InputError(
            f"{what} has Kalibr's model {entry.camera_model}-{entry.distortion_model}, which is not supported; "
            "run Kalibr with pinhole-radtan, or with pinhole-equi for a wide lens"
        )
    if len(entry.intrinsics) != 4 or (entry.distortion_model != "none" and len(entry.distortion_coeffs) < 4):
        raise InputError(f"{what} must have 4 intrinsics and 4 distortion_coeffs")
    return {
        "size": entry.resolution,
        "focal": entry.intrinsics[:2],
        "centre": entry.intrinsics[2:],
        "distortion_model": _KALIBR_LENSES[entry.distortion_model],
        "distortion": [] if entry.distortion_model == "none" else entry.distortion_coeffs,
    }


def _thermal_from_visible(chain: Mapping[str, _KalibrCamera], visible: str, thermal: str, what: str) -> Array:
    """The stereo extrinsics, along the chain of cameras or else through the IMU."""
    start, end = (list(chain).index(name) for name in (visible, thermal))
    steps = [entry.t_cn_cnm1 for entry in list(chain.values())[min(start, end) + 1 : max(start, end) + 1]]
    if all(steps):
        onwards = np.linalg.multi_dot([np.eye(4), *map(np.array, reversed(steps))])
        return onwards if start < end else np.linalg.inv(onwards)
    if chain[visible].t_cam_imu and chain[thermal].t_cam_imu:
        return np.array(chain[thermal].t_cam_imu) @ np.linalg.inv(np.array(chain[visible].t_cam_imu))
    raise InputError(f"the {what} has no T_cn_cnm1 between {visible} and {thermal}")


def read_camera_file(path: Path) -> Intrinsics:
    file = build(_CameraFile, lower_keys(read_yaml(path)), f"camera file {path}")
    matrices = file.distortion_coefficients, file.camera_matrix, file.rectification_matrix, file.projection_matrix
    return Intrinsics((file.image_width, file.image_height), file.distortion_model or file.camera_model, *matrices)
