"""Builds the message packages that have no wheel, and installs them into this virtual environment."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from cascade_fusion_ros.messages.definitions import VISION_DEFINITIONS

# For each package: its version in Jazzy, and the definitions of the types that we use.
PACKAGES = {
    "vision_msgs": ("4.1.1", VISION_DEFINITIONS),
    "tf2_msgs": ("0.36.0", {"TFMessage": "geometry_msgs/TransformStamped[] transforms\n"}),
}
MANIFEST = """<package format="3">
  <name>%s</name><version>%s</version><description>The types that cascade_fusion_ros uses</description>
  <maintainer email="maintainers@example.org">cascade_fusion_ros maintainers</maintainer><license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend><depend>std_msgs</depend><depend>geometry_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group><export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
project(%s)
foreach(name ament_cmake rosidl_default_generators std_msgs geometry_msgs)
  find_package(${name} REQUIRED)
endforeach()
rosidl_generate_interfaces(${PROJECT_NAME} %s DEPENDENCIES std_msgs geometry_msgs)
ament_package()
"""


def point_at_this_python(prefix: Path) -> None:
    """The wheels' CMake files name the include folders of the machine that built them."""
    includes = f"{sysconfig.get_path('include')};{np.get_include()}"
    for path in prefix.glob("share/*/cmake/*generator_pyExport.cmake"):
        path.write_text(re.sub(r'"/opt/python/[^"]*"', lambda _: f'"{includes}"', path.read_text()))


def is_current(prefix: Path, package: str, types: dict[str, str]) -> bool:
    installed = (prefix / "share" / package / "msg").glob("*.msg")
    return {path.stem: path.read_text() for path in installed} == types


def generate(prefix: Path, package: str, version: str, types: dict[str, str]) -> None:
    environment = os.environ | {
        "AMENT_PREFIX_PATH": str(prefix),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        (source / "msg").mkdir()
        for name, text in types.items():
            (source / "msg" / f"{name}.msg").write_text(text)
        (source / "package.xml").write_text(MANIFEST % (package, version))
        (source / "CMakeLists.txt").write_text(CMAKE % (package, " ".join(f"msg/{name}.msg" for name in types)))
        options = [f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DPython3_EXECUTABLE={sys.executable}", "-DBUILD_TESTING=OFF"]
        for step in (
            ["-S", ".", "-B", "build", *options],
            ["--build", "build", "--parallel", str(os.cpu_count())],
            ["--install", "build"],
        ):
            result = subprocess.run(
                ["cmake", *step], cwd=source, env=environment, capture_output=True, text=True, check=False
            )
            if result.returncode:
                sys.exit(f"{result.stdout[-2000:]}{result.stderr[-4000:]}\n{package} failed; it needs Python's headers")


def main() -> None:
    prefix = Path(sys.prefix)
    point_at_this_python(prefix)
    for package, (version, types) in PACKAGES.items():
        if not is_current(prefix, package, types):
            print(f"generating {package}", flush=True)
            generate(prefix, package, version, types)


if __name__ == "__main__":
    main()
