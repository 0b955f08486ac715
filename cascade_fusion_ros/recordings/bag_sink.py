"""Writing results as a ROS 2 bag that Humble and Jazzy both play."""

import copy
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import Writer

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.messages.definitions import DETECTIONS, DETECTIONS_3D
from cascade_fusion_ros.messages.tracks import tracks_bytes
from cascade_fusion_ros.messages.wire import (
    CAMERA_INFO,
    DIAGNOSTICS,
    IMAGE,
    cameras_bytes,
    detections_bytes,
    image_bytes,
    standard_types,
    stored_header,
)
from cascade_fusion_ros.recordings.bag_source import BagSource
from cascade_fusion_ros.recordings.conversion import Converted, Sink
from cascade_fusion_ros.recordings.message_types import UNSET_HASH, as_cdr, describe
from cascade_fusion_ros.recordings.records import Record, Topic
from cascade_fusion_ros.rig.camera_info import fit_camera_info

# Version 9 writes QoS in a form that Humble cannot parse, and Humble has no MCAP by default.
_METADATA_VERSION: Final = 8
_NEVER = QosTime(0, 0)
_RELIABLE = Qos(
    QosHistory.KEEP_LAST,
    10,
    QosReliability.RELIABLE,
    QosDurability.VOLATILE,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)
_FUSED = Topic("/fused/image", IMAGE, qos=(_RELIABLE,))
_INFO = Topic("/fused/camera_info", CAMERA_INFO, qos=(_RELIABLE,))
_CAMERAS = Topic("/fused/cameras", DIAGNOSTICS, qos=(_RELIABLE,))
_TRACKS = Topic("/tracks", DETECTIONS_3D, qos=(_RELIABLE,))
_DETECTIONS = Topic("/detections", DETECTIONS, qos=(_RELIABLE,))


class _BagSink:
    def __init__(self, writer: Writer, *, tracks_taken: bool) -> None:
        self._writer, self._tracks_taken = writer, tracks_taken
        self._connections: dict[tuple[str, str], Connection] = {}

    def _connection(self, topic: Topic) -> Connection:
        if topic[:2] not in self._connections:
            definition, type_hash = describe(topic)
            qos = [_RELIABLE._replace(durability=QosDurability.TRANSIENT_LOCAL)] if topic.latched else topic.qos
            self._connections[topic[:2]] = self._writer.add_connection(
                topic.name, topic.type, msgdef=definition, rihs01=type_hash, offered_qos_profiles=qos
            )
        return self._connections[topic[:2]]

    def carry(self, record: Record) -> None:
        self._write(record.topic, record.time_ns, as_cdr(record))

    def _write(self, topic: Topic, time_ns: int, data: bytes | memoryview) -> None:
        self._writer.write(self._connection(topic), time_ns, data)

    def write(self, converted: Converted) -> None:
        (result, fused, stamp_ns, frame_id, _), time_ns, info = converted
        self._write(_FUSED, time_ns, image_bytes(fused, stamp_ns, frame_id))
        self._write(_CAMERAS, time_ns, cameras_bytes(result.cameras, stamp_ns, frame_id))
        if info:
            info = fit_camera_info(copy.copy(info), stored_header(stamp_ns, frame_id), size_of(fused))
            self._write(_INFO, time_ns, standard_types().serialize_cdr(info, CAMERA_INFO))
        if result.detections is not None:
            self._write(_DETECTIONS, time_ns, detections_bytes(result.detections, stamp_ns, frame_id))
        if (tracks := result.placed_tracks) is not None:
            if self._tracks_taken:
                raise InputError(f"the input already has {_TRACKS.name}; convert it without --keep-topics")
            self._write(_TRACKS, time_ns, tracks_bytes(tracks, stamp_ns, result.base.frame))


@contextmanager
def bag_sink(path: Path, originals: BagSource | None) -> Iterator[Sink]:
    """With `originals`, each of its messages is copied as it is read."""
    ours = {_FUSED.name, _INFO.name, _CAMERAS.name, _DETECTIONS.name}
    carried = {topic.name for topic in originals.files.counts} if originals else set()
    if taken := carried & ours:
        raise InputError(f"the input already has {min(taken)}; convert it without --keep-topics")
    try:
        with _plain_path(path) as plain, Writer(plain, version=_METADATA_VERSION) as writer:
            writer.set_custom_data("written_by", "cascade_fusion_ros")  # so that this is a map, as Jazzy writes it
            sink = _BagSink(writer, tracks_taken=_TRACKS.name in carried)
            if originals:
                originals.carry = sink.carry
            yield sink.write
        _blank_unset_hashes(path)
    except sqlite3.Error as error:
        raise OSError(f"cannot write the bag: {error}") from error


@contextmanager
def _plain_path(path: Path) -> Iterator[Path]:
    """rosbags puts a path into an SQLite URI as it is, where '#', '?' or '%' would name another file."""
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "output")
        link.symlink_to(path.parent.resolve())
        plain = link / re.sub(r"[#?%]", "_", path.name)
        yield plain
        plain.rename(path)


def _blank_unset_hashes(bag: Path) -> None:
    """rosbag2 leaves an unknown type hash empty, but rosbags will not write that."""
    metadata = bag / "metadata.yaml"
    metadata.write_text(metadata.read_text("utf-8").replace(UNSET_HASH, "''"), "utf-8")
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database, database:
        for table in ("topics", "message_definitions"):
            database.execute(
                f"UPDATE {table} SET type_description_hash = '' WHERE type_description_hash = ?", [UNSET_HASH]
            )
        database.execute("UPDATE metadata SET metadata = replace(metadata, ?, ?)", [UNSET_HASH, "''"])
