"""Keeping the demo, the benchmark and the tests away from a vehicle's ROS graph. This needs no ROS."""

import atexit
import os
import socket
from contextlib import suppress
from functools import cache

from cascade_fusion_ros.nodes.environment import TRANSPORT_VARIABLES, our_profile, profile_variable

_DISCOVERY_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "ROS_LOCALHOST_ONLY",
    "CYCLONEDDS_URI",
    "FASTDDS_ENVIRONMENT_FILE",
)
_PRIVATE_DOMAINS = range(215, 233)  # valid on Linux, and far from the 0 to 101 that robots use


def isolate() -> None:
    """Keep this process and its children on localhost, in a domain of their own.

    The demo, the benchmark and the tests publish synthetic camera frames, and may run on a vehicle.
    """
    for name in (*TRANSPORT_VARIABLES, *_DISCOVERY_VARIABLES):
        os.environ.pop(name, None)
    os.environ["ROS_DOMAIN_ID"] = str(_claim_domain())
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ[profile_variable(os.environ)] = our_profile()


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
