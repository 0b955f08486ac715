"""A bag's topics and serialised messages, independent of the file format."""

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
    def named(cls, name: str, message_type: str, encoding: str) -> "Topic":
        """Normalise the name and the type as ROS 2 spells them. Some writers leave out the first slash or `/msg/`."""
        topic = cls("/" + name.lstrip("/"), message_type, encoding=encoding.lower() or "cdr")
        parts = re.fullmatch(r"(\w+)(?:/|::|\.)(?:msg(?:/|::|\.))?(\w+)", message_type)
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
    """One serialised message, with its log time: the time at which the recorder received it."""

    topic: Topic
    time_ns: int
    data: bytes
