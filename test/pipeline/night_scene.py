"""A tiny night scene with one person standing ahead, and a scripted detector that sees them only in thermal."""

from types import SimpleNamespace

import numpy as np

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.messages.wire import new_message, stored_header
from cascade_fusion_ros.pipeline.perception import PerceptionStage

from support import K, street

SIZE = (128, 96)
PERSON = Box("person", 60, 45, 68, 66, 0.85)  # 1.7 m tall at 8 m, from a camera 1.5 m high
SETTINGS = {"device": "cpu", "threads": 1, "camera_height_m": 1.5, "faults.detect_blocked": False}
NOISE = np.random.default_rng(0).integers(0, 4, (997 + SIZE[1], SIZE[0]), np.uint8)


def image(camera, index):
    """Each index has noise of its own."""
    visible, thermal = street(SIZE)
    noise = NOISE[index % 997 :][: SIZE[1]]
    return np.minimum(visible, 250) + noise[..., None] if camera == "visible" else np.minimum(thermal, 250) + noise


def detector(miss_every=0):
    calls = iter(range(1, 10**9))

    def find(images, *_):
        missed = miss_every and next(calls) % miss_every == 0
        return [PERSON] if images.thermal.any() and not missed else []

    return SimpleNamespace(find=find, problem=None, adapter=None, settings=SimpleNamespace(horizon=-1))


def parameters(**values):
    return Parameters().changed({"weights": "scripted.pt", **SETTINGS, **values})


def pipeline(miss_every=0, **values):
    made = Pipeline(**SETTINGS, **values)
    made._stages.perception = PerceptionStage(parameters(**values).detector, detector(miss_every))
    roi = new_message("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    projection = np.hstack([np.reshape(K, (3, 3)), np.zeros((3, 1))]).ravel()
    lens = "plumb_bob", np.zeros(5), np.array(K), np.eye(3).ravel(), projection
    info = new_message("sensor_msgs/msg/CameraInfo", stored_header(0, "camera"), 480, 640, *lens, 0, 0, roi)
    made.rig.add_info(next(iter(made.cameras.names)), info)
    return made
