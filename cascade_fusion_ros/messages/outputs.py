"""The table of output topics, and the message that a result gives on each. The nodes and `bag` both use it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, Degradation
from cascade_fusion_ros.messages.definitions import DETECTED_OBJECTS, DETECTIONS, DETECTIONS_3D
from cascade_fusion_ros.messages.markers import MARKERS, markers_bytes
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD
from cascade_fusion_ros.messages.tracks import objects_bytes, points_bytes, tracks_bytes
from cascade_fusion_ros.messages.wire import (
    CAMERA_INFO,
    DIAGNOSTICS,
    IMAGE,
    CameraStatus,
    camera_info_bytes,
    camera_status_bytes,
    detections_bytes,
    image_bytes,
)
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tracking.track import Track


class TrackReport(NamedTuple):
    """The tracks at one stamp, with positions in the frame `frame_id`. It is all that the track topics need."""

    tracks: Sequence[Track]
    stamp_ns: int
    frame_id: str
    vehicle_width_m: float
    curvature: float
    cloud_withheld: str | None

    @classmethod
    def of(cls, result: Result) -> "TrackReport | None":
        if result.tracks is None or not (result.for_planner and result.in_base_frame):
            return None
        corridor = result.vehicle_width_m, result.curvature
        return cls(
            result.tracks, result.capture.header.stamp_ns, result.rig.base.frame, *corridor, result.cloud_withheld
        )


class Output(NamedTuple):
    topic: str
    type: str
    write: Callable[[Any], bytes | None]  # from a TrackReport for TRACK_OUTPUTS, and else a Result; None for no message
    on_demand: bool = False  # a node makes it only while it has a subscriber
    is_view: bool = False  # an image for the operator, which no program reads


def _header(result: Result) -> tuple[int, str]:
    return result.capture.header.stamp_ns, result.capture.header.frame_id


def _image(select: Callable[[Result], Array | None], result: Result) -> bytes | None:
    image = select(result) if result.for_display else None
    return None if image is None else image_bytes(image, *_header(result))


def _preview(camera: Camera, result: Result) -> Array:
    """A viewer keeps showing the last image, so a failed camera's must be replaced."""
    assert result.fused is not None
    image = getattr(result, camera)
    return side_by_side({camera: None}, size_of(result.fused)) if image is None else image


def _camera_status(result: Result) -> bytes | None:
    """During the grace period it goes out even without an image, so that a tracker in another process can predict."""
    capture = result.capture
    if not (result.for_display or (result.fused is None and capture.degradation is Degradation.GRACE)):
        return None
    status = CameraStatus(capture.header.stamp_ns, capture.states, capture.degradation, result.fused is not None)
    return camera_status_bytes(status, capture.header.frame_id)


def _camera_info(result: Result) -> bytes | None:
    info = result.rig.camera_info(size_of(result.fused)) if result.fused is not None and result.for_display else None
    return info and camera_info_bytes(info, *_header(result))


def _detections(result: Result) -> bytes | None:
    return None if result.detections is None else detections_bytes(result.detections, *_header(result))


def _tracks(write: Callable[[Sequence[Track], int, str], bytes], report: TrackReport) -> bytes:
    return write(report.tracks, report.stamp_ns, report.frame_id)


def _cloud(report: TrackReport) -> bytes | None:
    return None if report.cloud_withheld else _tracks(points_bytes, report)


def _markers(report: TrackReport) -> bytes:
    return _tracks(partial(markers_bytes, vehicle_width_m=report.vehicle_width_m, curvature=report.curvature), report)


# Each list is in the order of publication. The status precedes the image, because a detector needs it for that image.
FUSION_OUTPUTS = [
    Output("fused/cameras", DIAGNOSTICS, _camera_status),
    Output("fused/image", IMAGE, partial(_image, lambda result: result.fused)),
    Output("fused/camera_info", CAMERA_INFO, _camera_info),
    Output("enhanced/image", IMAGE, partial(_image, lambda result: result.enhanced), on_demand=True),
    *(
        Output(f"preview/{camera}", IMAGE, partial(_image, partial(_preview, camera)), on_demand=True, is_view=True)
        for camera in CAMERAS
    ),
    Output("preview/fused", IMAGE, partial(_image, Result.drawn), on_demand=True, is_view=True),
]
TRACK_OUTPUTS = [
    Output("tracks", DETECTIONS_3D, partial(_tracks, tracks_bytes)),
    Output("tracks/points", POINT_CLOUD, _cloud, on_demand=True),
    Output("objects", DETECTED_OBJECTS, partial(_tracks, objects_bytes), on_demand=True),
    Output("tracks/markers", MARKERS, _markers, on_demand=True),
]
DETECTOR_OUTPUTS = [
    Output("detections", DETECTIONS, _detections),
    *TRACK_OUTPUTS,
    Output("detections/image", IMAGE, partial(_image, Result.drawn), on_demand=True, is_view=True),
]


def outputs(result: Result | TrackReport, topics: Collection[str]) -> Iterator[tuple[Output, bytes]]:
    """The messages on these topics. Each is made only when it is asked for, so the first is not delayed by the rest."""
    report = TrackReport.of(result) if isinstance(result, Result) else result
    for output in (*FUSION_OUTPUTS, *DETECTOR_OUTPUTS):
        if output.topic in topics:
            source = report if output in TRACK_OUTPUTS else result
            if source is not None and (data := output.write(source)) is not None:
                yield output, data
