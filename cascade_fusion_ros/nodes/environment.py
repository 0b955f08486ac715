"""DDS settings for our processes. Launch files import this, so it needs the standard library only."""

import os
from collections.abc import Mapping
from pathlib import Path

PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_PROFILES = Path(__file__).parent / "profiles"
_USERS_OWN = (PROFILE, "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS")
_REACHING_OUT = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "CYCLONEDDS_URI",
    "FASTDDS_ENVIRONMENT_FILE",
)
_PRIVATE_DOMAINS = range(215, 233)  # valid on Linux, and far from the 0 to 101 that robots use


def large_image_profile(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable that selects our Fast DDS profile, unless the user has a profile."""
    if any(environment.get(name) for name in _USERS_OWN) or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists():
        return {}
    # A profile's transports are used beside those that ROS sets up, so ours must not undo a limit.
    local = environment.get("ROS_LOCALHOST_ONLY") == "1" or environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in (
        "LOCALHOST",
        "OFF",
    )
    if local and environment.get("ROS_STATIC_PEERS"):
        return {}
    return {PROFILE: str(_PROFILES / ("fastdds_localhost.xml" if local else "fastdds.xml"))}


def isolate() -> None:
    """Keep this process and its children on localhost, in a domain of their own.

    The demo, the benchmark and the tests publish made-up camera frames, and may run on a vehicle.
    """
    for name in (*_USERS_OWN, *_REACHING_OUT, "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    free = [domain for domain in _PRIVATE_DOMAINS if str(domain) != os.environ.get("ROS_DOMAIN_ID")]
    os.environ["ROS_DOMAIN_ID"] = str(free[os.getpid() % len(free)])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ[PROFILE] = str(_PROFILES / "fastdds_localhost.xml")
