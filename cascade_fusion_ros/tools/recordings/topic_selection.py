"""Selecting the cameras and the lidar among the topics of a bag or of a running system."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, cameras_of, other_camera
from cascade_fusion_ros.cameras.topics import SURELY_THERMAL_TOPIC, THERMAL_TOPIC, without_transport

_DEPTH = re.compile(r"depth|disparity|/stereo/image")
# How depth cameras and lidars name their images of reflected light.
_NEAR_INFRARED = re.compile(
    r"infra_?\d|(?<![a-z])(n|sw|near_?)(ir|infrared)(?![a-z])|(left|right)_ir|ir_(left|right)"
    r"|amplitude|intensity|confidence|(reflec|signal|range)_image"
)
_NOT_A_CAMERA = re.compile(rf"{_DEPTH.pattern}|/(fused|enhanced|detections|preview)/")
_COLOUR_ENCODING = re.compile(r"bgr|rgb|bayer|yu|uy|nv|jp")


def absolute(given: Mapping[Camera, str | None]) -> dict[Camera, str]:
    """The topics that the user named, each with a leading slash."""
    return {camera: "/" + name.lstrip("/") for camera, name in given.items() if name}


def choose_cameras(
    topics: Collection[str],
    given: Mapping[Camera, str],
    first_message: Callable[[str], Any],
    listing: str,
    wanted: str = "both",
) -> dict[Camera, str]:
    """Return the given topics and, for each other camera, the only topic that fits.

    `wanted` is the parameter `cameras`; topics of only one camera give a rig of one camera. `listing` describes the
    topics in an error. A thermal camera is recognised by its name alone, because nothing in the messages tells it
    from a monochrome or near-infrared camera.
    """
    chosen, rig, candidates = dict(given), cameras_of(wanted), _candidates(topics)
    if len({*candidates, *map(without_transport, given.values())}) == 1 and len(given) < len(CAMERAS):
        (only,) = given.values() or candidates.values()
        cameras = rig if len(rig) == 1 else list(given) or _identify_lone_camera(only, first_message)
        if not cameras:
            raise InputError(f"cannot tell which camera {only} is. Name it with --thermal-topic or --visible-topic")
        return {cameras[0]: only}
    for camera in rig[::-1]:
        if camera in chosen:
            continue
        taken = without_transport(chosen.get(other_camera(camera), ""))
        fitting = _named_like(camera, [name for base, name in candidates.items() if base != taken], topics)
        if len(fitting) != 1:
            problem = f"cannot tell which topic is the {camera} camera" if candidates else f"no {camera} camera"
            alone = f", or go without it with --cameras {other_camera(camera)}" if len(rig) > 1 and not fitting else ""
            raise InputError(f"{problem}; {listing}. Name it with --{camera}-topic{alone}")
        chosen[camera] = fitting[0]
    if chosen.get("visible") == chosen.get("thermal"):
        raise InputError(f"{chosen['visible']} cannot be both cameras; {listing}")
    return {camera: chosen[camera] for camera in rig}


def with_silent_camera(chosen: Mapping[Camera, str], empty_topics: Collection[str]) -> dict[Camera, str]:
    """Complete a rig of one camera by a recorded topic without messages, which is a camera that never sent a frame."""
    taken = set(map(without_transport, chosen.values()))
    free = [name for base, name in _candidates(empty_topics).items() if base not in taken]
    options = {x: [chosen[x]] if x in chosen else _named_like(x, free, [*empty_topics, *taken]) for x in CAMERAS}
    return {camera: names[0] for camera, names in options.items() if names}


def thermal_name_warnings(chosen: Mapping[Camera, str], given: Mapping[Camera, str]) -> list[Fault]:
    """Warn if a topic was selected as thermal only because its name says infrared, which may mean near infrared."""
    name = chosen.get("thermal", "")
    if "thermal" in given or not _is_infrared(name) or SURELY_THERMAL_TOPIC.search(name.lower()):
        return []
    message = (
        f"{name} is taken for the thermal camera, but it may be near infrared. If it is thermal, name it "
        "with --thermal-topic; if not, give --cameras visible"
    )
    return [Fault(Cause.SOURCE, Level.WARN, message, "thermal")]


def choose_points(topics: Collection[str], given: str) -> tuple[str | None, list[Fault]]:
    """Return the lidar's topic, if any, and a warning if there are several. `given` is a topic, 'auto' or 'none'."""
    candidates = sorted(name for name in topics if not name.endswith("/tracks/points"))
    listing = f"the PointCloud2 topics are {', '.join(candidates) or 'none'}"
    if given == "none":
        return None, []
    if given != "auto":
        if (name := "/" + given.lstrip("/")) not in topics:
            raise InputError(f"there are no scans on {name}; {listing}. Name one with --points-topic")
        return name, []
    if len(candidates) > 1:
        message = f"ranges come from the camera alone: {listing}. Name one with --points-topic, or give it none"
        return None, [Fault(Cause.SOURCE, Level.WARN, message, "lidar")]
    return next(iter(candidates), None), []


def _candidates(topics: Collection[str]) -> dict[str, str]:
    """Each camera's best topic, by its base name. Raw is best, zstd is lossless, and video loses the most."""

    def loss(name: str) -> tuple[bool, ...]:
        return name != without_transport(name), not name.endswith("/zstd"), not name.endswith("/compressed")

    best: dict[str, str] = {}
    for name in sorted(topics, key=loss):
        if not _NOT_A_CAMERA.search(name.lower()):
            best.setdefault(without_transport(name), name)
    return best


def _named_like(camera: Camera, names: Collection[str], all_topics: Collection[str]) -> list[str]:
    if camera == "visible":
        return [name for name in names if not _is_infrared(name)]
    thermal = [name for name in names if SURELY_THERMAL_TOPIC.search(name.lower())]
    return thermal or [name for name in names if _is_infrared(name) and not _is_near_infrared(name, all_topics)]


def _is_infrared(name: str) -> bool:
    return bool(THERMAL_TOPIC.search(name.lower()) or _NEAR_INFRARED.search(name.lower()))


def _is_near_infrared(name: str, all_topics: Collection[str]) -> bool:
    """Whether an infrared topic says so, or belongs to a device that also has a depth or a colour topic."""
    name, others = name.lower(), [other.lower() for other in all_topics]
    if _NEAR_INFRARED.search(name) or not (word := THERMAL_TOPIC.search(name)):
        return True
    depth_devices = tuple(_namespace(other, depth) for other in others if (depth := _DEPTH.search(other)))
    device = _namespace(name, word)
    has_colour = device != "/" and any(other.startswith((f"{device}color", f"{device}rgb")) for other in others)
    return has_colour or name.startswith(depth_devices)


def _namespace(name: str, word: re.Match[str]) -> str:
    """The topic's name up to the last slash before a word in it."""
    return name[: name.rfind("/", 0, word.start() + 1) + 1]


def _identify_lone_camera(name: str, first_message: Callable[[str], Any]) -> list[Camera]:
    """Empty if it cannot be told: a grey image under a plain name may come from either kind of camera."""
    if _is_infrared(name):
        return ["thermal"] if SURELY_THERMAL_TOPIC.search(name.lower()) else []
    message = first_message(name)
    encoding = str(getattr(message, "encoding", "") or getattr(message, "format", "")).lower()
    is_colour = _COLOUR_ENCODING.search(encoding) and not encoding.startswith("mono")
    return ["visible"] if is_colour or "visible" in name.lower() else []
