"""A bag as a `Source`: its cameras, their CameraInfo, TF and, if asked for, a lidar."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from rosbags.serde import SerdeError

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame, frame_of
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.cameras.video_topics import VideoTopic
from cascade_fusion_ros.messages.definitions import IMAGE_TYPES
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD
from cascade_fusion_ros.messages.wire import CAMERA_INFO
from cascade_fusion_ros.tools.recordings import topic_selection
from cascade_fusion_ros.tools.recordings.bag_files import BagFiles
from cascade_fusion_ros.tools.recordings.message_types import deserialize
from cascade_fusion_ros.tools.recordings.records import Record
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, ScanMessage, Source, TransformMessage

_IMAGE_LIKE_TYPE = re.compile(r"image|video|packet|^$", re.IGNORECASE)
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")  # the second is ROS 1's older name
_RIG_LOOKAHEAD_NS = 5 * SECOND  # how far into the bag the first CameraInfo and TF are searched for
_MIN_DECODED_FRACTION = 0.5  # a video topic that yields fewer images than this for its packets is damaged


class _CameraStream:
    """Turns one camera's messages into frames, and counts how many packets of a video yield an image."""

    def __init__(self, camera: Camera, topic: str) -> None:
        self._camera, self._topic, self._video = camera, topic, VideoTopic()
        self._packets = self._decoded = 0

    def read(self, message: Any, log_ns: int) -> list[Frame]:
        frames = self._frames(self._video.read(message), log_ns)
        # A recording starts between two key frames, so the packets before the first image are not counted.
        self._packets += bool(self._decoded)
        return frames

    def finish(self, log_ns: int) -> list[Frame]:
        return self._frames(self._video.finish(), log_ns)

    def _frames(self, images: list[Any], log_ns: int) -> list[Frame]:
        frames = [frame_of(self._camera, image, log_ns) for image in images]
        self._decoded += sum(frame.from_video for frame in frames)
        return frames

    def problems(self) -> list[str]:
        if self._decoded >= _MIN_DECODED_FRACTION * self._packets:
            return []
        return [f"the video on {self._topic} has lost packets: only {self._decoded} of {self._packets} gave an image"]


class BagSource(Source):
    """A camera topic that is not given is selected by its name. `points` is the lidar's topic, 'auto' or 'none'."""

    stamped = pairs_by_stamp = True

    def __init__(
        self,
        path: Path,
        visible: str | None = None,
        thermal: str | None = None,
        cameras: str = "both",
        points: str = "none",
    ) -> None:
        self.files = BagFiles(path)
        self._damaged_messages = 0
        images, given = self._counts(IMAGE_TYPES), topic_selection.absolute({"visible": visible, "thermal": thermal})
        self.names = self._choose_cameras(images, given, cameras)
        self.frames = sum(images[name] for name in self.names.values())
        self.points_topic, lidar_warnings = topic_selection.choose_points(self._counts([POINT_CLOUD]), points)
        self.warnings = (
            topic_selection.thermal_name_warnings(self.names, given) + lidar_warnings + self._empty_topic_faults(images)
        )
        self._info_topics = self._choose_info(images)
        self._tf_topics = self._choose_tf()

    def _counts(self, types: Collection[str]) -> Counter[str]:
        """The number of messages on each readable topic of these types, which may be 0."""
        counts: Counter[str] = Counter()
        for topic, count in self.files.counts.items():
            if topic.type in types and topic.readable:
                counts[topic.name] += count
        return counts

    def _empty_topic_faults(self, images: Counter[str]) -> list[Fault]:
        """The pipeline waits a while for a camera to start, but here it is already known that it never will."""
        return [
            Fault(Cause.NO_FRAMES, Level.ERROR, f"the {camera} camera {name} was recorded, but sent nothing", camera)
            for camera, name in self.names.items()
            if not images[name]
        ]

    def _choose_info(self, images: Collection[str]) -> dict[str, Camera]:
        """A camera's CameraInfo lies beside its images. Failing that, it is the only stray one with their frame_id."""
        recorded = set(+self._counts([CAMERA_INFO]))
        # Two cameras in one namespace have one CameraInfo topic, which is taken for the visible camera's.
        chosen = {name: x for x in reversed(self.names) if (name := info_topic(self.names[x])) in recorded}
        strays = {x: _frame_id(next(self._messages(x), None)) for x in recorded - set(map(info_topic, images))}
        for camera in [camera for camera in self.names if strays and camera not in chosen.values()]:
            frame_id = _frame_id(self._first_image(self.names[camera]))
            if len(same := [name for name in strays if frame_id and strays[name] == frame_id]) == 1:
                chosen.setdefault(same[0], camera)
        self.unused_info_topics = sorted(recorded - chosen.keys()) if len(chosen) < len(self.names) else []
        return chosen

    def _choose_tf(self) -> set[str]:
        """Leave out the TF of other vehicles in a fleet, which has its own namespace but the same frame names."""
        topics = {x for x in map(PurePosixPath, self._counts(_TF_TYPES)) if x.name in {"tf", "tf_static"}}
        own_namespaces = {namespace for name in self.names.values() for namespace in PurePosixPath(name).parents}
        own_names = {x.name for x in topics if x.parent in own_namespaces}
        other_vehicles = {x.parent for x in topics if x.name in own_names} - own_namespaces
        return {str(x) for x in topics if x.parent not in other_vehicles}

    def _choose_cameras(self, images: Counter[str], given: dict[Camera, str], cameras: str) -> dict[Camera, str]:
        listing = f"its image topics are {', '.join(f'{x} ({count} frames)' for x, count in images.items()) or 'none'}"
        unsupported = [
            f"{topic.name} ({topic.type or 'no type'}, encoded as {topic.encoding})"
            for topic, count in self.files.counts.items()
            if count and topic.name not in images and _IMAGE_LIKE_TYPE.search(topic.type)
        ]
        if unsupported:
            supported = ", ".join(name.rpartition("/")[2] for name in IMAGE_TYPES)
            listing += f"; only {supported} in cdr or ros1 are read, not {', '.join(unsupported)}"
        for camera, name in given.items():
            if name not in images:
                raise InputError(f"the bag has no images on {name}; {listing}. Name one with --{camera}-topic")
        with_frames = [name for name, count in images.items() if count]
        chosen = topic_selection.choose_cameras(with_frames, given, self._first_image, listing, cameras)
        if cameras == "both":
            chosen = topic_selection.with_silent_camera(chosen, [name for name in images if not images[name]])
            if unsupported and len(chosen) == 1:  # one of those topics may be the other camera
                raise InputError(f"only one camera can be read; {listing}. To go on with it alone, give --cameras")
        return chosen

    def _first_image(self, name: str) -> Any:
        video = VideoTopic()
        return next((image for x in self._messages(name) for image in video.read(x) if len(image.data)), None)

    def _messages(self, name: str) -> Iterator[Any]:
        return filter(None, map(self._deserialize, self.files.records([name])))

    def _deserialize(self, record: Record) -> Any:
        """None if the message is damaged, or in an encoding that is not supported."""
        if not record.topic.readable:
            return None
        try:
            return deserialize(record, _TF_TYPES[0] if record.topic.type in _TF_TYPES else record.topic.type)
        except (SerdeError, ValueError, AssertionError):
            self._damaged_messages += 1
            return None

    def items(self, copy: Callable[[Record], None] | None = None) -> Iterator[Frame | RigMessage]:
        """`copy` is called with every message of the bag, on whatever topic."""
        streams = {name: _CameraStream(camera, name) for camera, name in self.names.items()}
        needed = {*streams, *self._info_topics, *self._tf_topics, *filter(None, [self.points_topic])}
        self._damaged_messages = log_ns = 0
        for record in self.files.records({topic.name for topic in self.files.counts} if copy else needed):
            name, log_ns = record.topic.name, record.time_ns
            if copy:
                copy(record)
            if name not in needed or (message := self._deserialize(record)) is None:
                continue
            if name in streams:
                yield from streams[name].read(message, log_ns)
            elif name == self.points_topic:
                yield ScanMessage(message, log_ns)
            else:
                yield self._info_or_transform(record, message)
        problems = [f"{self._damaged_messages} messages are damaged"] if self._damaged_messages else []
        for stream in streams.values():
            yield from stream.finish(log_ns)
            problems += stream.problems()
        self.damage = "; ".join(self.files.problems + problems) or None

    def _info_or_transform(self, record: Record, message: Any) -> InfoMessage | TransformMessage:
        if (name := record.topic.name) in self._info_topics:
            return InfoMessage(self._info_topics[name], message, record.time_ns)
        return TransformMessage(message, record.time_ns, name.endswith("_static"))

    def rig_messages(self) -> list[RigMessage]:
        """Each camera's first CameraInfo, and the first transform of each TF frame, from the first seconds."""
        cameras, problems = set(self.names.values()), list(self.files.problems)
        topics = {*self._tf_topics, *self._info_topics}
        found, described, end_ns = list[RigMessage](), set[str](), None
        # The cameras are read too, so that the search ends on time even if no other message follows.
        for record in self.files.records(topics | cameras) if topics else ():
            if record.topic.name in cameras:
                end_ns = end_ns or record.time_ns + _RIG_LOOKAHEAD_NS
            elif (message := self._deserialize(record)) is not None:
                item = self._info_or_transform(record, message)
                if not (subjects := _subjects(item)) <= described:
                    found.append(item)
                described |= subjects
            if (end_ns and record.time_ns > end_ns) or (not self._tf_topics and len(found) == len(topics)):
                break
        self.files.problems = problems  # `items` will meet the same damage, and report it with its time
        return found

    def close(self) -> None:
        self.files.close()


def _frame_id(message: Any) -> str:
    return str(message.header.frame_id) if message else ""


def _subjects(item: InfoMessage | TransformMessage) -> set[str]:
    """The camera or the TF frames that a message describes."""
    if isinstance(item, InfoMessage):
        return {f"the {item.camera} camera"}
    return {link.child_frame_id for link in item.message.transforms}
