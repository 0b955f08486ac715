"""The environment variables that configure DDS for our processes. This needs only the standard library."""

import shutil
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

_PROFILES = Path(__file__).parent / "profiles"
_SHARED_MEMORY = Path("/dev/shm")
_AMPLE_SHARED_MEMORY_BYTES = 256 << 20
# Fast DDS 3, from Kilted on, renamed the variable. Kilted takes the old name with a warning; Jazzy ignores the new.
_OLD_NAME, _NEW_NAME = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
_DEFAULT_FILES = {_OLD_NAME: "DEFAULT_FASTRTPS_PROFILES.xml", _NEW_NAME: "DEFAULT_FASTDDS_PROFILES.xml"}
_KILTED_RCLPY_VERSION = 9
_TRANSPORTS = "FASTDDS_BUILTIN_TRANSPORTS"
TRANSPORT_VARIABLES = (_OLD_NAME, _NEW_NAME, _TRANSPORTS)


def profile_variable(environment: Mapping[str, str]) -> str:
    """The variable from which this distribution's Fast DDS takes its profile."""
    if distribution := environment.get("ROS_DISTRO"):
        return _NEW_NAME if distribution >= "kilted" else _OLD_NAME
    # ROS that was installed from wheels does not set ROS_DISTRO.
    majors = [int(found.version.partition(".")[0]) for found in metadata.distributions(name="rclpy")]
    return _NEW_NAME if majors and majors[0] >= _KILTED_RCLPY_VERSION else _OLD_NAME


def large_image_profile(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable that selects our Fast DDS profile, unless the user has one that this distribution reads."""
    variable = profile_variable(environment)
    if any(map(environment.get, (variable, _OLD_NAME, _TRANSPORTS))) or Path(_DEFAULT_FILES[variable]).exists():
        return {}
    return {variable: our_profile()}


def large_message_advice(middleware: str) -> str:
    """What to do when images are lost in transport, for this RMW implementation."""
    if "cyclone" in middleware:
        return "raise net.core.rmem_max and Cyclone DDS's SocketReceiveBufferSize to 10 MB"
    if "zenoh" in middleware:
        return "check that rmw_zenohd runs, and that the driver uses rmw_zenoh_cpp too"
    return "give its driver our fastdds.xml" if "fastrtps" in middleware else f"raise {middleware}'s buffer sizes"


def our_profile() -> str:
    small = _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).total < _AMPLE_SHARED_MEMORY_BYTES
    return str(_PROFILES / ("fastdds_small.xml" if small else "fastdds.xml"))
