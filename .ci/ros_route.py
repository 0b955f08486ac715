"""Follows the README's ROS route on an imitation of Ubuntu 22.04 with ROS sourced. Run it with .venv's Python.

The imitation's system Python has that release's old packages, and PyTorch and onnxruntime-gpu as a Jetson has. Its
ROS, its PyTorch and its ONNX Runtime are links to those in .venv.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
SITE = Path(sysconfig.get_path("purelib"))
NAME = "cascade_fusion_ros"
VENDORS = ("torch", "filelock", "fsspec", "mpmath", "networkx", "sympy", "typing_extensions")
NEIGHBOUR = {
    "package.xml": """<package format="3"><name>neighbour</name><version>0.0.1</version><description>-</description>
        <maintainer email="maintainers@example.org">-</maintainer><license>-</license>
        <export><build_type>ament_python</build_type></export></package>""",
    "setup.py": """import setuptools; setuptools.setup(name="neighbour", packages=["neighbour"],
        entry_points={"console_scripts": ["neighbour = neighbour:main"]})""",
    "neighbour/__init__.py": "import sys, coverage\ndef main(): print(sys.prefix, coverage.__version__)",
}
START_A_NODE = f"""
    ip link set lo up
    install/{NAME}/lib/{NAME}/fusion_node & node=$!
    trap 'kill $node' ERR
    timeout 120 install/{NAME}/lib/{NAME}/wait_for_nodes fusion_node
    kill $node && wait $node
"""


def run(script: str, folder: Path, environment: dict[str, str], *wrapper: str) -> str:
    command = [*wrapper, "bash", "-ec", script]
    done = subprocess.run(
        command, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nthis failed with {done.returncode}: {script}")
    return done.stdout


def link(names: set[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names - {"..", "__pycache__"}:
        (folder / name).symlink_to(SITE / name)


def top_level(distributions: list[metadata.Distribution]) -> set[str]:
    return {file.parts[0] for distribution in distributions for file in distribution.files or ()}


def make_system(prefix: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    (prefix / "lib" / library.name).mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name != "site-packages":
            (prefix / "lib" / library.name / entry.name).symlink_to(entry)
    (prefix / "bin").mkdir()
    python = shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python3")
    site = Path(
        subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0], end='')"], text=True)
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts", "--target"]
    subprocess.run([*pip, site, "-r", ROOT / "requirements/ubuntu-22.04.txt"], check=True)
    (prefix / "bin/colcon").write_text(f"#!{python}\nfrom colcon_core.command import main\nraise SystemExit(main())\n")
    (prefix / "bin/colcon").chmod(0o755)

    vendors = top_level([metadata.distribution(name) for name in VENDORS]) | {"onnxruntime"}
    link({name for name in vendors if not (site / name).exists()}, site)
    gpu = site / "onnxruntime_gpu-1.23.0.dist-info"
    gpu.mkdir()
    (gpu / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxruntime-gpu\nVersion: 1.23.0\n")


def make_ros(folder: Path) -> dict[str, str]:
    """What sourcing it sets."""
    wheels = top_level([found for found in metadata.distributions() if found.name.startswith("ros-")])
    link({name for name in wheels if not name.startswith("ros_")} | {"vision_msgs", "tf2_msgs"}, folder)
    libraries = [f"{sys.prefix}/lib", *map(str, SITE.glob("ros_*.libs"))]
    return {
        "ROS_DISTRO": "humble",
        "AMENT_PREFIX_PATH": sys.prefix,
        "PYTHONPATH": str(folder),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
    }


def make_workspace(workspace: Path) -> None:
    leftovers = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "install", "log", "runs")
    shutil.copytree(ROOT, workspace / "src" / NAME, symlinks=True, ignore=leftovers)
    for name, text in NEIGHBOUR.items():
        (workspace / "src/neighbour" / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / "src/neighbour" / name).write_text(text)


def check_build(option: str, workspace: Path, system: Path, environment: dict[str, str]) -> None:
    def sourced(script: str, *wrapper: str) -> str:
        return run(f". install/setup.bash\n{script}", workspace, environment, *wrapper)

    run(f"rm -rf build install fused.png && colcon build {option}", workspace, environment)
    assert sourced("neighbour").split() == [str(system), "6.2"], "the neighbour has lost the system's Python"

    share = workspace / "install" / NAME / "share" / NAME
    for path in [*ROOT.glob("launch/*.py"), *ROOT.glob("config/*")]:
        assert (share / path.relative_to(ROOT)).read_bytes() == path.read_bytes(), f"{path} is not installed"

    image = ROOT / "docs/rviz.jpg"
    output = sourced(f"cascade-fusion fuse --visible '{image}' --thermal ../grey.png --output fused.png")
    assert (workspace / "fused.png").exists()
    output += sourced(START_A_NODE, "unshare", "-n", *(["--map-root-user"] if os.geteuid() else []))
    assert "Warning" not in output, output


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        system, ros, workspace = (Path(scratch, name) for name in ("usr", "ros", "ws"))
        make_system(system)
        make_workspace(workspace)
        with Image.open(ROOT / "docs/rviz.jpg") as image:
            image.convert("L").save(Path(scratch, "grey.png"))
        environment = os.environ | make_ros(ros)
        environment |= {
            "PATH": f"{system}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "ROS_LOG_DIR": scratch,
            "PIP_COMPILE": "0",
        }

        run(f"make -C src/{NAME} setup", workspace, environment)
        own = workspace / "src" / NAME / ".venv"
        assert not list(own.glob("lib/*/site-packages/onnxruntime")), "onnxruntime-gpu is shadowed"
        assert not list(own.glob("lib/*/site-packages/torch")), "the system's PyTorch is shadowed"
        for option in ("", "--symlink-install"):
            check_build(option, workspace, system, environment)
            print(f"the ROS route works with: colcon build {option}", flush=True)


if __name__ == "__main__":
    main()
