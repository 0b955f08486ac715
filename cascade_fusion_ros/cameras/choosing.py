"""Telling which of a bag's or a running system's image topics are the two cameras."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, other
from cascade_fusion_ros.cameras.topics import THERMAL_TOPIC, without_transport

_NOT_A_CAMERA = re.compile(r"depth|disparity|/(fused|enhanced|detections|preview)/")
_COLOUR = re.compile(r"bgr|rgb|bayer|yu|uy|nv|jp")
_DEEP = re.compile(r"mono16|(16[us]|32f)c1")


def absolute(given: Mapping[Camera, str | None]) -> dict[Camera, str]:
    """The topics that the user named."""
    return {camera: "/" + name.lstrip("/") for camera, name in given.items() if name}


def choose_cameras(
    topics: Iterable[str], given: Mapping[Camera, str], first_message: Callable[[str], Any], listing: str
) -> dict[Camera, str]:
    """The given topics, and for each other camera the only one that fits. Errors end with `listing`."""
    chosen = dict(given)
    # The compressed twins of a topic are the same camera. The raw one is best, and zstd loses nothing.
    cameras: dict[str, str] = {}
    for name in sorted(topics, key=lambda name: (name.endswith("/compressed"), name.endswith("/zstd"))):
        if not _NOT_A_CAMERA.search(name.lower()):
            cameras.setdefault(without_transport(name), name)
    for camera in CAMERAS[::-1]:
        if camera in chosen:
            continue
        taken = without_transport(chosen.get(other(camera), ""))
        free = [name for base, name in cameras.items() if base != taken]
        fitting = [name for name in free if bool(THERMAL_TOPIC.search(name.lower())) == (camera == "thermal")]
        if camera == "thermal" and not fitting:
            fitting = free if taken else _deep_beside_colour(free, first_message)
        if len(fitting) != 1:
            trouble = f"cannot tell which topic is the {camera} camera" if len(cameras) > 1 else f"no {camera} camera"
            raise InputError(f"{trouble}; {listing}. Name it with --{camera}-topic")
        chosen[camera] = fitting[0]
    if chosen["visible"] == chosen["thermal"]:
        raise InputError(f"{chosen['visible']} cannot be both cameras; {listing}")
    return chosen


def _deep_beside_colour(names: list[str], first_message: Callable[[str], Any]) -> list[str]:
    messages = {name: first_message(name) for name in names if len(names) == 2}
    encodings = {name: (getattr(x, "encoding", "") or getattr(x, "format", "")).lower() for name, x in messages.items()}
    deep = [name for name, encoding in encodings.items() if _DEEP.match(encoding)]
    return deep if any(_COLOUR.search(x) for name, x in encodings.items() if name not in deep) else []
