"""A bag's two cameras as a recording."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.choosing import absolute, choose_cameras
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Camera, Frame, frame_of
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.messages.wire import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, standard_types
from cascade_fusion_ros.recordings.bag_files import BagFiles
from cascade_fusion_ros.recordings.message_types import as_cdr
from cascade_fusion_ros.recordings.records import Record
from cascade_fusion_ros.recordings.source import Info, Source, Transforms

_PICTURES = re.compile(r"image|video|packet|^$", re.IGNORECASE)
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")  # the second is ROS 1's older name
_RIG_NS = 5 * SECOND


class BagSource(Source):
    stamped = True

    def __init__(self, path: Path, visible: str | None = None, thermal: str | None = None) -> None:
        self.files = BagFiles(path)
        self.carry: Callable[[Record], None] | None = None  # is given every message of the bag
        self._unreadable = 0
        self._images: Counter[str] = Counter()
        for topic, count in self.files.counts.items():
            if topic.type in (IMAGE, COMPRESSED_IMAGE) and topic.readable and count:
                self._images[topic.name] += count
        self.names = self._choose(absolute({"visible": visible, "thermal": thermal}))
        self.frames = sum(self._images[name] for name in self.names.values())
        infos = {topic.name for topic, count in self.files.counts.items() if topic.type == CAMERA_INFO and count}
        # Two cameras in one namespace have one such topic, which is taken for the visible one's.
        siblings = {info_topic(self.names[camera]): camera for camera in CAMERAS[::-1]}
        self._infos = {name: camera for name, camera in siblings.items() if name in infos}

    def _choose(self, given: dict[Camera, str]) -> dict[Camera, str]:
        listing = "its image topics are " + (
            ", ".join(f"{name} ({count} frames)" for name, count in self._images.items()) or "none"
        )
        if foreign := [
            f"{topic.name} ({topic.type or 'no type'}, encoded as {topic.encoding})"
            for topic in self.files.counts
            if topic.name not in self._images and _PICTURES.search(topic.type) and self.files.counts[topic]
        ]:
            listing += (
                f"; only sensor_msgs' Image and CompressedImage in cdr or ros1 are read, not {', '.join(foreign)}"
            )
        for name in given.values():
            if name not in self._images:
                raise InputError(f"the bag has no images on {name}; {listing}")
        return choose_cameras(self._images, given, self._first_message, listing)

    def _first_message(self, name: str) -> Any:
        return next(map(self._read, self.files.records([name])), None)

    def _read(self, record: Record) -> Any:
        try:
            kind = _TF_TYPES[0] if record.topic.type in _TF_TYPES else record.topic.type
            return standard_types().deserialize_cdr(as_cdr(record), kind)
        except (SerdeError, ValueError, AssertionError):
            self._unreadable += 1
            return None

    def items(self) -> Iterator[Frame | Info]:
        cameras = {name: camera for camera, name in self.names.items()}
        read = {*cameras, *self._infos}
        self._unreadable = 0
        for record in self.files.records({topic.name for topic in self.files.counts} if self.carry else read):
            if self.carry:
                self.carry(record)
            if record.topic.name in read and record.topic.readable and (message := self._read(record)):
                name, time_ns = record.topic.name, record.time_ns
                yield (
                    frame_of(cameras[name], message, time_ns)
                    if name in cameras
                    else Info(self._infos[name], message, time_ns)
                )
        problems = self.files.problems + [f"{self._unreadable} messages are damaged"] * bool(self._unreadable)
        self.damage = "; ".join(problems) or None

    def rig_messages(self) -> list[Info | Transforms]:
        tf = {x.name for x in self.files.counts if x.type in _TF_TYPES and x.name.endswith(("/tf", "/tf_static"))}
        infos, found, end_ns = dict(self._infos), list[Info | Transforms](), None
        problems = list(self.files.problems)
        # The thermal frames tell when the time is up, even if no other message follows.
        for record in self.files.records({*tf, *infos, self.names["thermal"]}) if tf or infos else ():
            name = record.topic.name
            if name == self.names["thermal"]:
                end_ns = end_ns or record.time_ns + _RIG_NS
            if (end_ns and record.time_ns > end_ns) or not (tf or infos):
                break
            if (name in tf or name in infos) and record.topic.readable and (message := self._read(record)):
                found.append(
                    Transforms(message, record.time_ns, name.endswith("_static"))
                    if name in tf
                    else Info(infos.pop(name), message, record.time_ns)
                )
        self.files.problems = problems  # `items` meets the same damage, and tells of it
        return found

    def close(self) -> None:
        self.files.close()
