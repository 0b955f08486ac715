"""Simulated cameras and subscribers on real DDS, around nodes that run as separate processes."""

import gc
import subprocess
import time
from contextlib import ExitStack, contextmanager
from itertools import count

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import SECOND, payload_of, stamp_of
from cascade_fusion_ros.nodes.context import ros_context
from cascade_fusion_ros.tools.demo.processes import node_command, running
from cascade_fusion_ros.tools.demo.ros_helpers import make_header, payload_message, spinning

from support import EPOCH, street

OK, WARN, ERROR = b"\x00", b"\x01", b"\x02"
PATIENCE_S = 60  # generous, because no test is about speed


def pixels(message):
    return decode(payload_of(message))


def streamed_pair(tick):
    """A small street with sensor noise, which the camera checks take for healthy."""
    noise = np.random.default_rng(tick).integers(0, 4, (64, 96, 3), np.uint8)
    visible, thermal = street((96, 64))
    return np.minimum(visible, 250) + noise, thermal + noise[..., 0]


def tick_of(message):
    """Which of `Rig.stream`'s pairs a message belongs to."""
    return round((stamp_of(message) - EPOCH) * 30 / SECOND)


def qos(reliable):
    return QoSProfile(depth=100, reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT)


def link(parent, child, translation, rotation, stamp_ns=0):
    message = TransformStamped(header=make_header(stamp_ns, parent), child_frame_id=child)
    t, q = message.transform.translation, message.transform.rotation
    (t.x, t.y, t.z), (q.x, q.y, q.z, q.w) = translation, rotation
    return message


def camera_info(frame, width, height, focal):
    k = [focal, 0.0, width / 2 - 0.5, 0.0, focal, height / 2 - 0.5, 0.0, 0.0, 1.0]
    return CameraInfo(header=make_header(0, frame), width=width, height=height, k=k, distortion_model="plumb_bob")


def refusal(name, *arguments, **parameters):
    """The one line with which a node refuses to start."""
    result = subprocess.run(
        [*node_command(name, **parameters), *arguments], capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert result.returncode == 1
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("[INFO]"))
    return line


class Rig:
    LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

    def __init__(self, node, stack, folder):
        self.node, self._stack = node, stack
        self._log = folder / "nodes.log"
        self._file = stack.enter_context(self._log.open("ab"))
        self.cameras, self._clients, self._ticks = {}, {}, count()
        self.diagnostics = self.listen("/diagnostics", DiagnosticArray)

    @property
    def log(self):
        return self._log.read_text()

    def run(self, command):
        return self._stack.enter_context(running([str(part) for part in command], self._file))

    def start(self, name="fusion_node", command=None, **parameters):
        process = self.run(command or node_command(name, **parameters))
        self.wait(lambda: self.status(name) or process.poll() is not None)
        assert process.poll() is None, self.log
        return process

    def listen(self, topic, kind=Image):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, qos(True))
        return messages

    def connect(self, topic, kind=Image):
        """Listen, and give discovery time to reach the publisher."""
        messages = self.listen(topic, kind)
        self.wait(lambda: self.node.count_publishers(topic))
        time.sleep(0.5)
        return messages

    def camera(self, name, topic=None, kind=Image, reliable=True, matched=True):
        if name in self.cameras:
            self.node.destroy_publisher(self.cameras.pop(name))
            gc.collect()
            time.sleep(0.3)
        self.cameras[name] = self.node.create_publisher(kind, topic or f"{name}/image_raw", qos(reliable))
        if matched:
            self.wait(self.cameras[name].get_subscription_count)
            time.sleep(0.3)

    def fusion(self, **parameters):
        """A fusion node with both cameras connected. Returns the list that its output goes to."""
        self.process = self.start(**parameters)
        for name in ("visible", "thermal"):
            self.camera(name)
        return self.connect("fused/image")

    def send(self, name, image, stamp_ns):
        payload = image if isinstance(image, tuple) else encode(image)
        self.cameras[name].publish(payload_message(payload, make_header(stamp_ns, name)))

    def stream(self, until, visible=lambda x: x, thermal=lambda x: x, offset_ns=0):
        """Send changing pairs at 30 Hz until a condition holds. A function may alter a camera, or give None."""
        deadline = time.monotonic() + PATIENCE_S
        while not until():
            assert time.monotonic() < deadline, f"{self.status()}\n{self.log[-3000:]}"
            tick = next(self._ticks)
            self.stamp_ns = EPOCH + tick * SECOND // 30
            pair = streamed_pair(tick)
            for name, image, late_ns in (("visible", visible(pair[0]), 0), ("thermal", thermal(pair[1]), offset_ns)):
                if image is not None:
                    self.send(name, image, self.stamp_ns + late_ns)
            time.sleep(1 / 30)

    def more(self, messages, number=5):
        """A condition: this many more messages have come."""
        goal = len(messages) + number
        return lambda: len(messages) >= goal

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"{self.status()}\n{self.log[-3000:]}"
            time.sleep(0.01)

    def status(self, name="fusion_node"):
        statuses = (status for message in self.diagnostics[::-1] for status in message.status)
        return next((status for status in statuses if status.name.endswith(name)), None)

    def values(self, name="fusion_node"):
        return {item.key: item.value for item in self.status(name).values}

    def says(self, level, text="", name="fusion_node"):
        return lambda: self.status(name).level == level and text in self.status(name).message

    def round_trip(self, outputs, stamp_ns, **images):
        for name, image in images.items():
            self.send(name, image, stamp_ns)
        self.wait(lambda: outputs and stamp_of(outputs[-1]) == stamp_ns)
        return outputs[-1]

    def set(self, node="fusion_node", **values):
        """Change parameters together. The reason of a refusal, or None."""
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        result = self.call(SetParametersAtomically, f"{node}/set_parameters_atomically", parameters=parameters).result
        return None if result.successful else result.reason

    def call(self, kind, service, **fields):
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
        client = self._clients[service]
        assert client.wait_for_service(PATIENCE_S)
        future = client.call_async(kind.Request(**fields))
        self.wait(future.done)
        return future.result()


@contextmanager
def open_rig(folder):
    with ros_context(), ExitStack() as stack:
        node = Node("rig")
        stack.enter_context(spinning(node))
        yield Rig(node, stack, folder)
