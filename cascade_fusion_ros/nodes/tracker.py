"""tracker_node: our tracks and ranges, from another detector's boxes."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import TrackerSettings
from cascade_fusion_ros.cameras.clock import Order, StreamClock, Tick
from cascade_fusion_ros.cameras.frames import Header, stamp_of
from cascade_fusion_ros.messages.definitions import DETECTIONS
from cascade_fusion_ros.messages.outputs import TRACK_OUTPUTS
from cascade_fusion_ros.messages.wire import read_boxes
from cascade_fusion_ros.nodes.external_boxes import BoxConverter
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.stage import StageNode
from cascade_fusion_ros.nodes.tracking import TrackingNode
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.perception import TrackingStage
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tracking.track_manager import warm_up


class _Detections(NamedTuple):
    header: Header
    tick: Tick
    message: Any


def _tracker_settings(settings: Parameters) -> TrackerSettings:
    assert settings.tracker
    return settings.tracker


class TrackerNode(TrackingNode):
    def __init__(self) -> None:
        super().__init__("tracker_node", (), TRACK_OUTPUTS)
        self.slot = Slot[_Detections | Header](self.monitor)
        self.rig_source = RigSource(self.settings.without_fusion())
        self.tracking = TrackingStage(_tracker_settings(self.settings))

    def load(self) -> None:
        warm_up()

    def start(self) -> None:
        super().start()
        self._stamps, self._converter = StreamClock(), BoxConverter(self.monitor)
        self.subscribe_to_rig("camera_info")
        settings, callback = _tracker_settings(self.settings).input, self._on_detections
        self.inputs["input"] = InputSubscription(
            self, self.monitor, "detections", callback, settings, "input", DETECTIONS
        )
        self.start_worker(self._work)

    def apply(self, settings: Parameters) -> None:
        with self.rig_source.changing(settings.without_fusion()), self.stage_lock:
            self.tracking.change(_tracker_settings(settings))
        for source in filter(None, self.inputs.values()):
            source.settings = _tracker_settings(settings).input

    def _on_detections(self, message: Any) -> None:
        header = Header(stamp_of(message), message.header.frame_id, time.monotonic_ns())
        tick = self._stamps.tick(header.stamp_ns, header.arrival_ns)
        if tick.order is Order.LATE:
            raise FrameError(Cause.OUT_OF_ORDER, "it is older than the one before it")
        if tick.order is Order.REPEATED:
            self.monitor.skip(Cause.REPEATED_STAMP, "input")
            return
        self.rig_source.add_image("visible", "", header.frame_id)
        self.record_stamp_age(header)
        self.slot.put([_Detections(header, tick, message)])

    def _work(self, item: _Detections | Header) -> None:
        if isinstance(item, Header):
            self.predict(item)
            return
        rig = self.rig_source.at(item.header.stamp_ns)
        view = rig.camera and rig.view(rig.camera.size)
        if not view or view.base_from_camera is None:
            self.monitor.drop(Fault(Cause.NO_METRES, Level.WARN, rig.range_status(None)))
            return
        boxes = self._converter.convert(read_boxes(item.message), _tracker_settings(self.settings).boxes, view)
        self.epoch, withheld = item.tick.epoch, "no box can be right" if boxes is None else None
        self.track(item.header, item.tick.time_s, rig, boxes or [], view.camera.size, withheld)

    def model(self) -> dict[str, str]:
        return {"model": "the tracker", "device": "cpu"}


def program() -> Iterator[StageNode]:
    yield TrackerNode()
