"""Our Fast DDS profile, private domains, and what ROS needs of the machine."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from cascade_fusion_ros.nodes.environment import large_image_profile, profile_variable

from support import ROOT

OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE = ROOT / "config/fastdds.xml"
# PARTICIPANT and CLAIMANT print a line, and then live until their input ends.
START = "import sys, rclpy; from cascade_fusion_ros.nodes.context import ros_context\nwith ros_context():\n"
PARTICIPANT = (
    START + "    node = rclpy.create_node('camera'); sys.stdout.write('up\\n'); sys.stdout.flush(); sys.stdin.read()"
)
CLAIMANT = (
    "import os, sys; from cascade_fusion_ros.tools.demo.isolation import isolate; isolate(); "
    "print(os.environ['ROS_DOMAIN_ID'], flush=True); sys.stdin.read()"
)
# What Humble's rmw_fastrtps does to a profile under ROS_LOCALHOST_ONLY=1.
HUMBLE_LOCALHOST = {
    "<useBuiltinTransports>true": "<useBuiltinTransports>false",
    "</userTransports>": "<transport_id>lo</transport_id><transport_id>shm</transport_id></userTransports>",
    "</transport_descriptors>": """
        <transport_descriptor><transport_id>lo</transport_id><type>UDPv4</type>
        <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList></transport_descriptor>
        <transport_descriptor><transport_id>shm</transport_id><type>SHM</type></transport_descriptor>
        </transport_descriptors>""",
}


def in_namespaces(script, **variables):
    """Runs a script in a network and a mount namespace of its own."""
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec"]
    if subprocess.run([*unshare, "ip link add end1 type veth peer name end2"], capture_output=True).returncode:
        pytest.skip("this user cannot make network namespaces, or the command ip is absent")
    environment = {name: value for name, value in os.environ.items() if name not in (OLD, NEW, "ROS_LOCALHOST_ONLY")}
    environment |= {"PYTHON": sys.executable, **variables}
    done = subprocess.run([*unshare, script], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("distribution", "users", "ours"),
    [
        ("humble", {}, [OLD]),
        ("jazzy", {NEW: "for-kilted.xml"}, [OLD]),
        ("jazzy", {OLD: "mine.xml"}, []),
        ("jazzy", {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}, []),
        ("kilted", {}, [NEW]),
        ("kilted", {OLD: "mine.xml"}, []),
        ("rolling", {NEW: "mine.xml"}, []),
    ],
)
def test_our_profile_takes_the_distributions_variable_and_yields_to_the_users(distribution, users, ours):
    assert list(large_image_profile({"ROS_DISTRO": distribution, **users})) == ours


def test_the_profiles_differ_only_in_size_and_interfaces():
    usual, small, local = (
        ElementTree.canonicalize(from_file=path, strip_text=True)
        for path in (PROFILE, PROFILE.resolve().with_stem("fastdds_small"), PROFILE.with_stem("fastdds_localhost"))
    )
    assert small == usual.replace(str(24 << 20), str(8 << 20)) != usual
    assert re.search("<builtin>.*</builtin>", usual)[0] in local


@pytest.mark.parametrize(("shared_memory", "processes", "segment_mb"), [("64m", 5, 8), ("1g", 1, 24)])
def test_every_process_gets_a_large_segment_even_in_dockers_shared_memory(shared_memory, processes, segment_mb):
    script = f"""
        ip link set lo up; mount -t tmpfs -o size={shared_memory} tmpfs /dev/shm
        mkfifo /dev/shm/alive
        for each in $(seq {processes}); do "$PYTHON" -c "$PARTICIPANT" </dev/shm/alive & done |
            (exec 3>/dev/shm/alive; head -n {processes}; find /dev/shm -size +{segment_mb}M)
    """
    lines = in_namespaces(script, PARTICIPANT=PARTICIPANT).splitlines()
    assert [line.partition("/fast")[0] for line in lines] == ["up"] * processes + ["/dev/shm"] * processes


def test_the_profile_reaches_another_host_unless_humble_is_limited_to_localhost(tmp_path):
    limited = PROFILE.read_text()
    for old, new in HUMBLE_LOCALHOST.items():
        limited = limited.replace(old, new)
    (tmp_path / "limited.xml").write_text(limited)
    # The limited camera starts first, so the other host has had longer to find it than the one that it does find.
    script = """
        mount -t tmpfs tmpfs /run; ip netns add other; ip link add end1 type veth peer name end2 netns other
        up='ip addr add 192.0.2.$1/24 dev end$1; ip link set end$1 up; ip link set lo up'
        sh -ec "$up" - 1; ip netns exec other sh -ec "$up" - 2; mount -t tmpfs tmpfs /dev/shm
        until ip link | grep -q 'state UP' && ip -n other link | grep -q 'state UP'; do sleep 0.1; done
        mkfifo /run/alive /run/up; exec 3<>/run/alive 4<>/run/up
        for name in limited open; do
            env "$VARIABLE=$FOLDER/$name.xml" "$PYTHON" -c "$CAMERA" $name </run/alive >&4 3>&- & read line <&4
        done
        ip netns exec other sh -ec 'mount -t tmpfs tmpfs /dev/shm; timeout 60 "$PYTHON" -c "$LISTENER"'
    """
    (tmp_path / "open.xml").write_text(PROFILE.read_text())
    listener = START + (
        "    node = rclpy.create_node('other')\n"
        "    while 'open' not in node.get_node_names(): time.sleep(0.05)\n"
        "    time.sleep(2); print(*sorted(node.get_node_names()))"
    )
    found = in_namespaces(
        script,
        CAMERA=PARTICIPANT.replace("'camera'", "sys.argv[1]"),
        LISTENER=f"import time; {listener}",
        FOLDER=str(tmp_path),
        VARIABLE=profile_variable(os.environ),
        ROS_AUTOMATIC_DISCOVERY_RANGE="SUBNET",
    )
    assert "open other" in found.splitlines()


def test_tests_run_in_a_domain_of_their_own(rig):
    node = psutil.Process(rig.start().pid)
    ports = [connection.laddr.port for connection in psutil.net_connections("udp") if connection.pid == node.pid]
    assert int(node.environ()["ROS_DOMAIN_ID"]) >= 215
    assert any(port >= 7400 + 250 * 215 for port in ports)


def test_processes_never_share_a_private_domain():
    # With one process id for all, they would all pick the same domain if nothing kept them apart.
    command = [sys.executable, "-c", f"import os; os.getpid = lambda: 7; {CLAIMANT}"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    domains = {process.stdout.readline().strip() for process in processes}
    for process in processes:
        process.communicate()
    assert len(domains - {"", os.environ["ROS_DOMAIN_ID"]}) == 3


@pytest.mark.parametrize("folder", ["/proc/absent", "/proc"])
def test_a_log_folder_that_cannot_be_written_is_named(folder, monkeypatch):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from harness import refusal

    monkeypatch.setenv("ROS_LOG_DIR", folder)
    assert "set ROS_LOG_DIR to a writable folder" in refusal("fusion_node")
