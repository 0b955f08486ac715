"""Packaging, for both pip and colcon."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import find_packages, setup

NAME = "cascade_fusion_ros"
# With --symlink-install, colcon runs a link to this file in its build folder.
ROOT = Path(__file__).resolve().parent
UNDER_COLCON = "COLCON" in os.environ
SET_UP_FOR_THIS_ROS = ROOT / ".venv" / f".ready-{os.environ.get('ROS_DISTRO') or 'wheels'}"  # the Makefile's stamp
FINDS_ANOTHER_ONNX_RUNTIME = (
    "from importlib import metadata, util; "
    "assert util.find_spec('onnxruntime') and not list(metadata.distributions(name='onnxruntime'))"
)


def files(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}" for path in (ROOT / folder).iterdir() if path.is_file())


def requirements() -> list[str]:
    """Without onnxruntime if another build of it is installed, such as onnxruntime-gpu, which it would replace."""
    lines = [line for line in (ROOT / "requirements/runtime.txt").read_text().splitlines() if not line.startswith("#")]
    # -E looks past the empty environment in which pip runs this file.
    probe = subprocess.run([sys.executable, "-E", "-c", FINDS_ANOTHER_ONNX_RUNTIME], capture_output=True, check=False)
    return lines if probe.returncode else [line for line in lines if not line.startswith("onnxruntime")]


if UNDER_COLCON and SET_UP_FOR_THIS_ROS.exists():
    # setuptools writes this into our scripts. So they get the Python of 'make setup', and no other package does.
    sys.executable = str(ROOT / ".venv/bin/python")

setup(
    name=NAME,
    version="0.4.0",
    description="Night vision for ROS 2: fuses a visible and a thermal camera, and finds people.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        "": ["*.yaml", "*.html", "*.css", "*.js", "py.typed", "weights/*", "graphs/*", "configs/*", "profiles/*"]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", files("launch")),
        (f"share/{NAME}/config", files("config")),
        *([("bin", ["scripts/cascade-fusion"])] if UNDER_COLCON else []),
    ],
    install_requires=requirements(),
    extras_require={"torch": ["torch>=2.5"], "ray": ["ray>=2.10"], "test": ["pytest", "hypothesis"]},
    entry_points={
        "console_scripts": [
            f"cascade-fusion = {NAME}.cli.main:main",
            f"fusion_node = {NAME}.nodes.main:fusion_node",
            f"detector_node = {NAME}.nodes.main:detector_node",
            f"fusion_detector_nodes = {NAME}.nodes.main:fusion_detector_nodes",
            f"tracker_node = {NAME}.nodes.main:tracker_node",
            f"wait_for_nodes = {NAME}.tools.demo.wait_for_nodes:main",
        ]
    },
    zip_safe=False,
)
