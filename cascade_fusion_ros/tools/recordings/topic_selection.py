"""Telling which of a bag's or a running system's image topics are the two cameras."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, cameras_of, other_camera
from cascade_fusion_ros.cameras.topics import DEPTH_TOPIC, HEAT_TOPIC, is_infrared, may_be_thermal, without_transport

_NOT_A_CAMERA = re.compile(rf"{DEPTH_TOPIC.pattern}|/(fused|enhanced|detections|preview)/")
_COLOUR = re.compile(r"bgr|rgb|bayer|yu|uy|nv|jp")
_DEEP = re.compile(r"mono16|(16[us]|32f)c1")


def absolute(given: Mapping[Camera, str | None]) -> dict[Camera, str]:
    """The topics that the user named."""
    return {camera: "/" + name.lstrip("/") for camera, name in given.items() if name}


def choose_cameras(
    topics: Collection[str],
    given: Mapping[Camera, str],
    first_message: Callable[[str], Any],
    listing: str,
    wanted: str = "both",
) -> dict[Camera, str]:
    """The given topics, and for each other camera the only one that fits. Errors end with `listing`.

    `wanted` is the setting `cameras`. Where there is only one camera, that is the rig.
    """
    chosen = dict(given)
    # The compressed twins of a topic are the same camera.
    cameras: dict[str, str] = {}
    for name in sorted(topics, key=_loss):
        if not _NOT_A_CAMERA.search(name.lower()):
            cameras.setdefault(without_transport(name), name)
    rig = cameras_of(wanted)
    if len({*cameras, *map(without_transport, given.values())}) == 1 and len(given) < len(CAMERAS):
        (only,) = given.values() or cameras.values()
        kinds = rig if len(rig) == 1 else list(given) or _kind_of(only, topics, first_message)
        if not kinds:
            raise InputError(f"cannot tell which camera {only} is. Name it with --thermal-topic or --visible-topic")
        return {kinds[0]: only}
    for camera in rig[::-1]:
        if camera in chosen:
            continue
        taken = without_transport(chosen.get(other_camera(camera), ""))
        free = [name for base, name in cameras.items() if base != taken]
        if camera == "visible":
            fitting = [name for name in free if not is_infrared(name)]
        else:
            possible = [name for name in free if may_be_thermal(name, topics)]
            named = [x for x in possible if HEAT_TOPIC.search(x.lower())] or [x for x in possible if is_infrared(x)]
            unnamed = possible if named or taken else _deep_beside_colour(free, first_message)
            fitting = named or [name for name in unnamed if name in possible]
        if len(fitting) != 1:
            trouble = f"cannot tell which topic is the {camera} camera" if len(cameras) > 1 else f"no {camera} camera"
            alone = f", or go without it with --cameras {other_camera(camera)}" if len(rig) > 1 and not fitting else ""
            raise InputError(f"{trouble}; {listing}. Name it with --{camera}-topic{alone}")
        chosen[camera] = fitting[0]
    if chosen.get("visible") == chosen.get("thermal"):
        raise InputError(f"{chosen['visible']} cannot be both cameras; {listing}")
    return {camera: chosen[camera] for camera in rig}


def _loss(name: str) -> tuple[bool, ...]:
    """Raw is best, zstd loses nothing, and video loses most."""
    return name != without_transport(name), not name.endswith("/zstd"), not name.endswith("/compressed")


def _encoding(message: Any) -> str:
    return str(getattr(message, "encoding", "") or getattr(message, "format", "")).lower()


def _kind_of(name: str, topics: Collection[str], first_message: Callable[[str], Any]) -> list[Camera]:
    """Of a lone camera. Grey of 8 bits under a plain name may be either, and "ir" may be near infrared."""
    if is_infrared(name):
        return ["thermal"] if HEAT_TOPIC.search(name.lower()) else []
    if _DEEP.match(encoding := _encoding(first_message(name))):
        return ["thermal"] if may_be_thermal(name, topics) else []
    return ["visible"] if _COLOUR.search(encoding) or "visible" in name.lower() else []


def _deep_beside_colour(names: list[str], first_message: Callable[[str], Any]) -> list[str]:
    encodings = {name: _encoding(first_message(name)) for name in names if len(names) == 2}
    deep = [name for name, encoding in encodings.items() if _DEEP.match(encoding)]
    return deep if any(_COLOUR.search(x) for name, x in encodings.items() if name not in deep) else []
