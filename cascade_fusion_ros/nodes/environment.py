"""The environment variables that configure DDS for our processes. This needs only the standard library."""

import atexit
import os
import shutil
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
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
_REMOTE_DISCOVERY_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "CYCLONEDDS_URI",
    "FASTDDS_ENVIRONMENT_FILE",
)
_PRIVATE_DOMAINS = range(215, 233)  # valid on Linux, and far from the 0 to 101 that robots use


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
    return {variable: _our_profile()}


def large_message_advice(middleware: str) -> str:
    """What to do when images are lost in transport, for this RMW implementation."""
    if "cyclone" in middleware:
        return "raise net.core.rmem_max and Cyclone DDS's SocketReceiveBufferSize to 10 MB"
    if "zenoh" in middleware:
        return "check that rmw_zenohd runs, and that the driver uses rmw_zenoh_cpp too"
    return "give its driver our fastdds.xml" if "fastrtps" in middleware else f"raise {middleware}'s buffer sizes"


def _our_profile() -> str:
    small = _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).total < _AMPLE_SHARED_MEMORY_BYTES
    return str(_PROFILES / ("fastdds_small.xml" if small else "fastdds.xml"))


def isolate() -> None:
    """Keep this process and its children on localhost, in a domain of their own.

    The demo, the benchmark and the tests publish synthetic camera frames, and may run on a vehicle.
    """
    for name in (_OLD_NAME, _NEW_NAME, _TRANSPORTS, *_REMOTE_DISCOVERY_VARIABLES, "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    os.environ["ROS_DOMAIN_ID"] = str(_claim_domain())
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ[profile_variable(os.environ)] = _our_profile()


@cache
def _claim_domain() -> int:
    """A domain that is neither the user's nor claimed by another of our processes, until this one ends.

    The claim is the TCP port with the number of the domain's first UDP port. It is bound, and never listens.
    """
    claim = socket.socket()
    atexit.register(claim.close)
    # Network namespaces have their own ports but may share /dev/shm, so they should not all start with the same domain.
    for domain in sorted(_PRIVATE_DOMAINS, key=lambda domain: (domain + os.getpid()) % len(_PRIVATE_DOMAINS)):
        if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
            with suppress(OSError):
                claim.bind(("127.0.0.1", 7400 + 250 * domain))
                return domain
    raise OSError("the private ROS domains 215 to 232 are all taken; stop another demo, benchmark or test run")
