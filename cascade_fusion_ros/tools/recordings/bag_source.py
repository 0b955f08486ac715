"""A bag's two cameras as a recording."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from rosbags.serde import SerdeError

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame, frame_of
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.cameras.video_topics import VideoTopic
from cascade_fusion_ros.messages.definitions import IMAGE_TYPES
from cascade_fusion_ros.messages.wire import CAMERA_INFO
from cascade_fusion_ros.tools.recordings.bag_files import BagFiles
from cascade_fusion_ros.tools.recordings.message_types import read
from cascade_fusion_ros.tools.recordings.records import Record
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, Source, TransformMessage
from cascade_fusion_ros.tools.recordings.topic_selection import absolute, choose_cameras

_PICTURES = re.compile(r"image|video|packet|^$", re.IGNORECASE)
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")  # the second is ROS 1's older name
_RIG_NS = 5 * SECOND


class BagSource(Source):
    stamped = True

    def __init__(
        self, path: Path, visible: str | None = None, thermal: str | None = None, cameras: str = "both"
    ) -> None:
        self.files = BagFiles(path)
        self._unreadable = 0
        self._images: Counter[str] = Counter()
        for topic, count in self.files.counts.items():
            if topic.type in IMAGE_TYPES and topic.readable and count:
                self._images[topic.name] += count
        self.names = self._choose(absolute({"visible": visible, "thermal": thermal}), cameras)
        self.frames = sum(self._images[name] for name in self.names.values())
        infos = {topic.name for topic, count in self.files.counts.items() if topic.type == CAMERA_INFO and count}
        # Two cameras in one namespace have one such topic, which is taken for the visible one's.
        siblings = {info_topic(self.names[camera]): camera for camera in reversed(self.names)}
        self._infos = {name: camera for name, camera in siblings.items() if name in infos}
        self._tf = self._tf_topics()

    def _tf_topics(self) -> set[str]:
        """Each vehicle of a fleet has TF in its own namespace, with the same names of frames as the others."""
        paths = {PurePosixPath(x.name) for x in self.files.counts if x.type in _TF_TYPES}
        topics = {x for x in paths if x.name in {"tf", "tf_static"}}
        own_spaces = {space for name in self.names.values() for space in PurePosixPath(name).parents}
        own_kinds = {x.name for x in topics if x.parent in own_spaces}
        other_vehicles = {x.parent for x in topics if x.name in own_kinds} - own_spaces
        return {str(x) for x in topics if x.parent not in other_vehicles}

    def _choose(self, given: dict[Camera, str], cameras: str) -> dict[Camera, str]:
        listing = "its image topics are " + (
            ", ".join(f"{name} ({count} frames)" for name, count in self._images.items()) or "none"
        )
        if foreign := [
            f"{topic.name} ({topic.type or 'no type'}, encoded as {topic.encoding})"
            for topic in self.files.counts
            if topic.name not in self._images and _PICTURES.search(topic.type) and self.files.counts[topic]
        ]:
            kinds = ", ".join(kind.rpartition("/")[2] for kind in IMAGE_TYPES)
            listing += f"; only {kinds} in cdr or ros1 are read, not {', '.join(foreign)}"
        for name in given.values():
            if name not in self._images:
                raise InputError(f"the bag has no images on {name}; {listing}")
        chosen = choose_cameras(self._images, given, self._first_message, listing, cameras)
        if foreign and cameras == "both" and len(chosen) == 1:  # one of those may be the other camera
            raise InputError(f"only one camera can be read; {listing}. To go on with it alone, set cameras")
        return chosen

    def _first_message(self, name: str) -> Any:
        video, messages = VideoTopic(), filter(None, map(self._read, self.files.records([name])))
        return next((image for message in messages for image in video.read(message) if len(image.data)), None)

    def _read(self, record: Record) -> Any:
        try:
            return read(record, _TF_TYPES[0] if record.topic.type in _TF_TYPES else record.topic.type)
        except (SerdeError, ValueError, AssertionError):
            self._unreadable += 1
            return None

    def items(self) -> Iterator[Frame | RigMessage]:
        return self._items(self.files.records({*self.names.values(), *self._infos, *self._tf}))

    def items_copying(self, copy: Callable[[Record], None]) -> Iterator[Frame | RigMessage]:
        """`items`, while `copy` is given every message of the bag."""

        def copied(record: Record) -> Record:
            copy(record)
            return record

        return self._items(map(copied, self.files.records({topic.name for topic in self.files.counts})))

    def _items(self, records: Iterator[Record]) -> Iterator[Frame | RigMessage]:
        self._unreadable, cameras = 0, {name: camera for camera, name in self.names.items()}
        videos, time_ns = {camera: VideoTopic() for camera in self.names}, 0
        for record in records:
            camera, time_ns = cameras.get(record.topic.name), record.time_ns
            if camera and record.topic.readable and (message := self._read(record)):
                yield from (frame_of(camera, image, time_ns) for image in videos[camera].read(message))
            elif item := self._rig_message(record):
                yield item
        for camera, video in videos.items():
            yield from (frame_of(camera, image, time_ns) for image in video.finish())
        unreadable = [f"{self._unreadable} messages are damaged"] if self._unreadable else []
        self.damage = "; ".join(self.files.problems + unreadable) or None

    def _rig_message(self, record: Record) -> RigMessage | None:
        name = record.topic.name
        if not (
            (name in self._infos or name in self._tf) and record.topic.readable and (message := self._read(record))
        ):
            return None
        if name in self._infos:
            return InfoMessage(self._infos[name], message, record.time_ns)
        return TransformMessage(message, record.time_ns, name.endswith("_static"))

    def rig_messages(self) -> list[RigMessage]:
        """Each camera's first CameraInfo, and each frame's first transform, from the first seconds."""
        clock, problems = list(self.names.values())[-1], list(self.files.problems)
        found, known, end_ns = list[RigMessage](), set[str](), None
        # A camera's frames tell when the time is up, even if no other message follows.
        for record in self.files.records({*self._tf, *self._infos, clock}) if self._tf or self._infos else ():
            if record.topic.name == clock:
                end_ns = end_ns or record.time_ns + _RIG_NS
            elif item := self._rig_message(record):
                if not (subjects := _subjects(item)) <= known:
                    found.append(item)
                known |= subjects
            if (end_ns and record.time_ns > end_ns) or (not self._tf and len(found) == len(self._infos)):
                break
        self.files.problems = problems  # `items` meets the same damage, and tells of it
        return found

    def close(self) -> None:
        self.files.close()


def _subjects(item: RigMessage) -> set[str]:
    if isinstance(item, InfoMessage):
        return {f"the {item.camera} camera"}
    return {link.child_frame_id for link in item.message.transforms}
