import logging
import os
import signal
import tempfile

import pytest
from hypothesis import settings

from cascade_fusion_ros import Fuser
from cascade_fusion_ros.tools.demo.isolation import isolate

from support import read_pair, shared

isolate()
# A shell starts a background job with SIGINT ignored, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Weights that the user downloaded must not change what the tests see. Workers inherit the folder, so that a detector
# is converted only once.
_cache = tempfile.TemporaryDirectory()
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ["OMP_NUM_THREADS"] = "1"  # PyTorch's threads would spin against those of the other worker
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def fuser():
    return Fuser(device="cpu")


@pytest.fixture(scope="session")
def night_pair():
    return read_pair("train/msrs", "00004N")


@pytest.fixture(scope="session")
def day_pair():
    return read_pair("train/msrs", "00218D")


@pytest.fixture(scope="session")
def weights():
    return shared("models/yolov5n.pt")


@pytest.fixture
def rig(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from harness import open_rig

    with open_rig(tmp_path) as opened:
        yield opened


def pytest_collection_finish():
    """Importing ROS's launch gives every later logger a class that does not propagate, so caplog would see nothing."""
    logging.setLoggerClass(logging.Logger)
    for name, logger in logging.root.manager.loggerDict.items():
        if name.startswith("cascade_fusion_ros") and isinstance(logger, logging.Logger):
            logger.propagate = True


def pytest_unconfigure():
    _cache.cleanup()
