"""Installing: what a package holds, and what it requires."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support import ROOT, cli_command, write_pairs


def test_an_installed_wheel_runs_the_main_job(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "install", "log", "runs"))
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*pip, target, source], check=True, capture_output=True)
    package = ROOT / "cascade_fusion_ros"
    files = [
        path.relative_to(ROOT) for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    assert [path for path in files if not (target / path).exists()] == []

    data = write_pairs(tmp_path / "data", 1)
    command = cli_command("fuse", "--visible", data / "visible", "--thermal", data / "thermal", "--output", "out")
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})
    assert (tmp_path / "out/0.png").exists()


def test_only_the_nodes_and_the_tools_that_run_them_import_ros():
    ros = re.compile(r"^\s*(from|import) (rclpy|\w+_msgs|\w+_interfaces|message_filters|cv_bridge)\b", re.M)
    importing = {path.parent.name for path in ROOT.glob("cascade_fusion_ros/**/*.py") if ros.search(path.read_text())}
    assert importing == {"nodes", "benchmark", "demo", "doctor"}


def test_a_missing_requirement_names_the_interpreter():
    code = "import sys; sys.modules['cv2'] = None; from cascade_fusion_ros import Fuser"
    assert (
        sys.executable in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stderr
    )


@pytest.mark.parametrize(("installed", "wanted"), [("onnxruntime", True), ("onnxruntime_gpu", False)])
def test_another_build_of_onnx_runtime_is_never_replaced(tmp_path, installed, wanted):
    venv.create(tmp_path / "venv")
    site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(tmp_path / "venv")}))
    (site / "onnxruntime.py").touch()
    (site / f"{installed}-1.20.0.dist-info").mkdir()
    (site / f"{installed}-1.20.0.dist-info/METADATA").write_text(f"Name: {installed}\nVersion: 1.20.0\n")
    # Through a link in another folder, as with colcon build --symlink-install.
    (tmp_path / "setup.py").symlink_to(ROOT / "setup.py")
    code = "import sys, distutils.core as core; sys.executable = sys.argv[1]; "
    code += "print(*core.run_setup('setup.py', stop_after='init').install_requires)"
    command = [sys.executable, "-c", f"import setuptools; {code}", tmp_path / "venv/bin/python"]
    environment = {name: value for name, value in os.environ.items() if name != "COLCON"}
    required = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert ("onnxruntime" in required, "numba" in required) == (wanted, True)


def test_every_library_that_we_import_is_a_requirement():
    source = "\n".join(path.read_text() for path in ROOT.glob("cascade_fusion_ros/**/*.py"))
    imported = set(re.findall(r"^\s*(?:from (?=\S+ import )|import (?=[\w.]+(?: as \w+)?$))(\w+)", source, re.M))
    ros = re.compile(r"rclpy|launch.*|message_filters|\w+_(msgs|interfaces)")
    libraries = {name for name in imported - sys.stdlib_module_names if not ros.fullmatch(name)}
    named = set(re.findall(r"^[\w-]+", (ROOT / "requirements/runtime.txt").read_text(), re.M))
    distributions = {"cv2": "opencv-python-headless", "google": "protobuf", "PIL": "pillow", "yaml": "pyyaml"}
    optional = "torch", "ray", "trackeval"
    assert {distributions.get(name, name) for name in libraries} - named <= {"cascade_fusion_ros", *optional}
