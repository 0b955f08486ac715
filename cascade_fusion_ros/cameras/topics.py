"""image_transport's names for a camera's topics. Launch files import this, so it needs the standard library only."""

import re

# Not "flir": FLIR makes colour cameras too.
SURELY_THERMAL_TOPIC = re.compile(r"therm|[lm]wir|boson|lepton|temperature|radiometric")
_INFRARED = re.compile(r"infrared|(?<![a-z])ir(?![a-z])")
THERMAL_TOPIC = re.compile(f"{SURELY_THERMAL_TOPIC.pattern}|{_INFRARED.pattern}")


def without_transport(image_topic: str) -> str:
    return re.sub(r"/(compressed|zstd|ffmpeg|foxglove|h26[45])$", "", image_topic)


def info_topic(image_topic: str) -> str:
    """The CameraInfo topic beside a raw or compressed image topic."""
    namespace, slash, _ = without_transport(image_topic).rpartition("/")
    return f"{namespace}{slash}camera_info"
