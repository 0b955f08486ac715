import os
import shutil
import subprocess
import sys

from support import ROOT

PROBE = """
from cascade_fusion_ros.networks.constants import MID_GREY
from cascade_fusion_ros.base.jit import kernel_using
from cascade_fusion_ros.networks import constants

print(kernel_using(constants)(lambda: MID_GREY)())
"""


def test_a_cached_kernel_follows_a_change_to_the_constants(tmp_path):
    shutil.copytree(
        ROOT / "cascade_fusion_ros", tmp_path / "cascade_fusion_ros", ignore=shutil.ignore_patterns("__py*")
    )
    (tmp_path / "probe.py").write_text(PROBE)
    constants = tmp_path / "cascade_fusion_ros/networks/constants.py"

    def run():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return float(subprocess.check_output([sys.executable, tmp_path / "probe.py"], env=environment))

    assert run() == 0.3
    constants.write_text(constants.read_text().replace("MID_GREY = 0.3", "MID_GREY = 0.25"))
    assert run() == 0.25
