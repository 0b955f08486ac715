"""A bag's topics and messages, whatever file holds them."""

import re
from typing import NamedTuple

from rosbags.interfaces import Connection, ConnectionExtRosbag1, Qos


class Topic(NamedTuple):
    name: str
    type: str
    definition: str = ""  # Humble's sqlite3 bags have none
    type_hash: str = ""
    qos: tuple[Qos, ...] = ()
    encoding: str = "cdr"
    latched: bool = False

    @property
    def ros1(self) -> bool:
        return self.encoding == "ros1"

    @property
    def readable(self) -> bool:
        return self.encoding in ("cdr", "ros1")

    @classmethod
    def named(cls, name: str, kind: str, encoding: str) -> "Topic":
        """With ROS 2's spelling of both names. Writers differ in the leading slash and in the type's `/msg/`."""
        topic = cls("/" + name.lstrip("/"), kind, encoding=encoding.lower() or "cdr")
        parts = re.fullmatch(r"(\w+)(?:/|::|\.)(?:msg(?:/|::|\.))?(\w+)", kind)
        return topic._replace(type=f"{parts[1]}/msg/{parts[2]}") if parts and topic.readable else topic

    @classmethod
    def of(cls, connection: Connection) -> "Topic":
        extra, definition = connection.ext, connection.msgdef.data
        if isinstance(extra, ConnectionExtRosbag1):
            topic = cls.named(connection.topic, connection.msgtype, "ros1")
            return topic._replace(definition=definition, latched=bool(extra.latching))
        topic = cls.named(connection.topic, connection.msgtype, extra.serialization_format)
        return topic._replace(definition=definition, type_hash=connection.digest, qos=tuple(extra.offered_qos_profiles))


class Record(NamedTuple):
    topic: Topic
    time_ns: int
    data: bytes
