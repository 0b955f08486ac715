"""Every topic that a result becomes, for publishers and bags alike."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.messages.definitions import DETECTIONS, DETECTIONS_3D
from cascade_fusion_ros.messages.markers import MARKERS, markers_bytes
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD
from cascade_fusion_ros.messages.tracks import points_bytes, tracks_bytes
from cascade_fusion_ros.messages.wire import (
    CAMERA_INFO,
    DIAGNOSTICS,
    IMAGE,
    camera_info_bytes,
    cameras_bytes,
    detections_bytes,
    image_bytes,
)
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tracking.track import Track


class Output(NamedTuple):
    topic: str
    type: str
    write: Callable[[Result], bytes | None]  # None where the result has nothing to say on this topic
    on_demand: bool = False  # a node makes it only while someone listens
    for_people: bool = False  # a picture that is watched, and that no program reads


def _header(result: Result) -> tuple[int, str]:
    return result.capture.header.stamp_ns, result.capture.header.frame_id


def _image(picture: Callable[[Result], Array | None], result: Result) -> bytes | None:
    image = None if result.fused is None else picture(result)
    return None if image is None else image_bytes(image, *_header(result))


def _preview(camera: Camera, result: Result) -> Array:
    """A viewer keeps the last picture, so a failed camera must be painted over."""
    assert result.fused is not None
    image = getattr(result, camera)
    return side_by_side({camera: None}, size_of(result.fused)) if image is None else image


def _cameras(result: Result) -> bytes | None:
    return None if result.fused is None else cameras_bytes(result.cameras, *_header(result))


def _camera_info(result: Result) -> bytes | None:
    info = None if result.fused is None else result.rig.camera_info(size_of(result.fused))
    return info and camera_info_bytes(info, *_header(result))


def _detections(result: Result) -> bytes | None:
    return None if result.detections is None else detections_bytes(result.detections, *_header(result))


def _tracks(write: Callable[[Sequence[Track], int, str], bytes], result: Result) -> bytes | None:
    if result.tracks is None or not result.placed:
        return None
    return write(result.tracks, result.capture.header.stamp_ns, result.rig.base.frame)


def _points(result: Result) -> bytes | None:
    """Nav2 takes any cloud for a complete one, and stops when none comes. At night, only thermal completes it."""
    return None if "thermal" in result.capture.failed else _tracks(points_bytes, result)


def _markers(result: Result) -> bytes | None:
    return _tracks(partial(markers_bytes, vehicle_width_m=result.vehicle_width_m), result)


# Each list has the most urgent first.
OF_FUSION = [
    Output("fused/image", IMAGE, partial(_image, lambda result: result.fused)),
    Output("fused/cameras", DIAGNOSTICS, _cameras),
    Output("fused/camera_info", CAMERA_INFO, _camera_info),
    Output("enhanced/image", IMAGE, partial(_image, lambda result: result.enhanced), on_demand=True),
    *(
        Output(f"preview/{x}", IMAGE, partial(_image, partial(_preview, x)), on_demand=True, for_people=True)
        for x in CAMERAS
    ),
    Output("preview/fused", IMAGE, partial(_image, Result.drawn), on_demand=True, for_people=True),
]
OF_TRACKER = [
    Output("tracks", DETECTIONS_3D, partial(_tracks, tracks_bytes)),
    Output("tracks/points", POINT_CLOUD, _points, on_demand=True),
    Output("tracks/markers", MARKERS, _markers, on_demand=True),
]
OF_DETECTOR = [
    Output("detections", DETECTIONS, _detections),
    *OF_TRACKER,
    Output("detections/image", IMAGE, partial(_image, Result.drawn), on_demand=True, for_people=True),
]


def outputs(result: Result, topics: Collection[str]) -> Iterator[tuple[Output, bytes]]:
    """The messages of a result on these topics, each made as it is asked for."""
    for output in (*OF_FUSION, *OF_DETECTOR):
        if output.topic in topics and (data := output.write(result)) is not None:
            yield output, data


def no_signal(output: Output, size: Size, stamp_ns: int) -> bytes:
    """What a picture for people shows when nothing comes out."""
    return image_bytes(side_by_side({output.topic: None}, size), stamp_ns, "")
