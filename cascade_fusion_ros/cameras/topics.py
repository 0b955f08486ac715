"""image_transport's names for a camera's topics. Launch files import this, so it needs the standard library only."""

import re
from collections.abc import Collection

# Not "flir": FLIR makes colour cameras too.
SURELY_THERMAL_TOPIC = re.compile(r"therm|[lm]wir|boson|lepton|temperature|radiometric")
_INFRARED = re.compile(r"infrared|(?<![a-z])ir(?![a-z])")
THERMAL_TOPIC = re.compile(f"{SURELY_THERMAL_TOPIC.pattern}|{_INFRARED.pattern}")
# As depth cameras and lidars name their images of reflected light.
_NEAR_INFRARED = re.compile(
    r"infra_?\d|(?<![a-z])(n|sw|near_?)(ir|infrared)(?![a-z])|(left|right)_ir|ir_(left|right)"
    r"|amplitude|intensity|confidence|(reflec|signal|range)_image"
)
DEPTH_TOPIC = re.compile(r"depth|disparity|/stereo/image")


def may_be_thermal(topic: str, topics: Collection[str]) -> bool:
    """False for what may be a depth camera's or a lidar's image, as far as its name and its neighbours tell."""
    name, others = topic.lower(), [other.lower() for other in topics]
    if SURELY_THERMAL_TOPIC.search(name):
        return True
    depth_cameras = tuple(_namespace(other, found) for other in others if (found := DEPTH_TOPIC.search(other)))
    if _NEAR_INFRARED.search(name) or name.startswith(depth_cameras):
        return False
    # The depth itself is often not recorded.
    device = _namespace(name, found) if (found := _INFRARED.search(name)) else "/"
    return device == "/" or not any(other.startswith((f"{device}color", f"{device}rgb")) for other in others)


def _namespace(topic: str, word: re.Match[str]) -> str:
    """Up to the last slash before a word in it."""
    return topic[: topic.rfind("/", 0, word.start() + 1) + 1]


def is_infrared(topic: str) -> bool:
    """Whether its name says that it is no visible camera's."""
    return bool(THERMAL_TOPIC.search(topic.lower()) or _NEAR_INFRARED.search(topic.lower()))


def without_transport(image_topic: str) -> str:
    return re.sub(r"/(compressed|zstd|ffmpeg|foxglove|h26[45])$", "", image_topic)


def info_topic(image_topic: str) -> str:
    """The CameraInfo topic beside a raw or compressed image topic."""
    namespace, slash, _ = without_transport(image_topic).rpartition("/")
    return f"{namespace}{slash}camera_info"
