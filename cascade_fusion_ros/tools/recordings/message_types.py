"""Deserialising a bag's messages, and converting ROS 1 messages and their definitions to ROS 2."""

from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.messages.definitions import VIDEO_DEFINITIONS
from cascade_fusion_ros.messages.wire import HEADER, standard_types
from cascade_fusion_ros.tools.recordings.records import Record, Topic

UNSET_HASH = "RIHS01_" + "0" * 64


@cache
def _ros1_types(topic: Topic) -> Typestore:
    """The topic's own definitions in ROS 2's form: no `seq` in the header, and lower-case fields."""
    # MCAP lets a writer leave the definition out.
    text = topic.definition or get_typestore(Stores.ROS1_NOETIC).generate_msgdef(topic.type)[0]
    definitions = {
        name: (constants, [(field.lower(), kind) for field, kind in fields])
        for name, (constants, fields) in get_types_from_msg(text, topic.type).items()
    }
    store = get_typestore(Stores.EMPTY)
    store.register({**definitions, HEADER: standard_types().fielddefs[HEADER]})
    return store


def as_cdr(record: Record) -> bytes | memoryview:
    topic = record.topic
    return _ros1_types(topic).ros1_to_cdr(record.data, topic.type) if topic.ros1 else record.data


def deserialize(record: Record, message_type: str) -> Any:
    """Video packets of ROS 1 need the bag's own definition, because their fields differ from those in ROS 2."""
    is_ros1_video = record.topic.ros1 and message_type in VIDEO_DEFINITIONS
    store = _ros1_types(record.topic) if is_ros1_video else standard_types()
    return store.deserialize_cdr(as_cdr(record), message_type)


def definition_and_hash(topic: Topic) -> tuple[str, str]:
    """What a ROS 2 bag must store about the type of a topic."""
    if not (topic.readable and topic.type):
        what = f"is encoded as {topic.encoding}" if topic.type else "has no type"
        raise InputError(f"{topic.name} {what}, so a ROS 2 bag cannot carry it; convert without --keep-topics")
    store = _ros1_types(topic) if topic.ros1 else standard_types()
    if topic.ros1 or (not topic.definition and topic.type in store.types):
        return store.generate_msgdef(topic.type, ros_version=2)[0], store.hash_rihs01(topic.type)
    return topic.definition, topic.type_hash or UNSET_HASH
