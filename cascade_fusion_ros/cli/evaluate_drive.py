"""cascade-fusion evaluate, on a drive."""

import logging
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.inference.detector import find_adapter
from cascade_fusion_ros.networks.download import find_weights
from cascade_fusion_ros.tools.datasets import kitti
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, find_drive_labels, read_drive_labels
from cascade_fusion_ros.tools.datasets.positions import read_positions
from cascade_fusion_ros.tools.evaluation.comparison import MetricsByRow
from cascade_fusion_ros.tools.evaluation.drives import GroundTruth, measure_drives, measure_recording, track_boxes
from cascade_fusion_ros.tools.recordings.bag_files import is_bag
from cascade_fusion_ros.tools.recordings.source_factory import is_video, open_source

log = logging.getLogger(__name__)

_FOR_STILLS = ("fused", "fault", "compare", "report")
_FOR_RECORDINGS = ("labels", "positions", "nobody", "fps", "adapters", "weights", "name")
_OPTION_NAMES = {"adapters": "adapter", "positions": "places", "name": "class"}


def is_drive(arguments: Namespace) -> bool:
    path, *more = arguments.dataset
    if more or arguments.labels or arguments.positions or arguments.fps:
        return True
    if not path.is_dir():
        return is_video(path) or is_bag(path)
    if kitti.is_kitti_folder(path) or find_drive_labels(path):
        return True
    # A set of stills has folders, and may keep the recording that it was cut from.
    entries = list(path.iterdir())
    return not any(map(Path.is_dir, entries)) and (is_bag(path) or any(map(is_video, entries)))


def _refuse(arguments: Namespace, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(arguments, name):
            raise InputError(f"--{_OPTION_NAMES.get(name, name)} {reason}")


def _describe_classes(labels: DriveLabels) -> str:
    counted, rest = (
        ", ".join(
            f"class {name} ({count} boxes)" for name, count, is_person in labels.classes[:30] if is_person == wanted
        )
        for wanted in (True, False)
    )
    advice = "Choose the classes that are people with --class, as names or numbers with commas between them"
    return f"counted as people: {counted or 'no class'}; not counted: {rest or 'no class'}. {advice}"


def _ground_truth(arguments: Namespace) -> GroundTruth:
    recording, measured = arguments.dataset[0], read_positions(arguments.positions) if arguments.positions else None
    path = arguments.labels or find_drive_labels(recording)
    labels = read_drive_labels(path, arguments.name.split(",") if arguments.name else ()) if path else DriveLabels({})
    anyone = any(frame.people for frame in labels.frames.values())
    if arguments.nobody and (anyone or measured):
        raise InputError(f"--nobody is given, but {path if anyone else arguments.positions} holds people")
    if not (anyone or arguments.nobody or measured):
        if labels.classes:
            raise InputError(f"{path} holds no person; {_describe_classes(labels)}; or give --nobody")
        lack = f"{path} holds no person" if path else f"{recording} has no gt.txt"
        raise InputError(f"{lack}; give --labels FILE, or --nobody if there is nobody on this drive")
    if not all(is_person for _, _, is_person in labels.classes):
        log.warning("in %s, %s", path, _describe_classes(labels))
    elif anyone:
        print(
            f"all boxes in {path} count as people: {', '.join(f'class {x}' for x, _, _ in labels.classes)}",
            file=sys.stderr,
        )
    return GroundTruth(labels if anyone or arguments.nobody else None, measured)


def _frame_rate(recording: Path, truth: GroundTruth) -> float:
    """The rate of a folder of frames in Hz: the one in MOT's seqinfo.ini, or KITTI's, or 30."""
    described = recording / "seqinfo.ini"
    if described.is_file() and (rate := re.search(rb"(?i)frameRate\s*=\s*([1-9]\d*(\.\d+)?)", described.read_bytes())):
        return float(rate[1])
    return 1 / kitti.PERIOD_S if truth.labels and truth.labels.is_kitti else 30


def _score_boxes(root: Path, parameters: Parameters) -> MetricsByRow:
    assert parameters.detector is not None
    tracking = parameters.detector.model_dump(include=set(TrackingSettings.model_fields))
    if parameters.ground.camera_height_m:
        tracking |= parameters.ground.model_dump(include={"camera_height_m", "camera_pitch_deg"})
    drives = kitti.read_kitti_drives(root)
    rows = {"with poses": True, "without poses": False} if drives[0].poses else {"without poses": False}
    return {
        name: measure_drives([track_boxes(x, with_poses=posed, **tracking) for x in drives])
        for name, posed in rows.items()
    }


def _rows(arguments: Namespace, parameters: Parameters) -> dict[str, Parameters]:
    """The parameters for each adapter. All are checked before the first one runs."""
    assert parameters.detector is not None
    weights, rows = find_weights(parameters.detector.weights), {}
    model = {"model": arguments.models[0]} if arguments.models else {}
    for adapter in arguments.adapters or [parameters.detector.adapter]:
        adapted = find_adapter(weights, adapter)
        name = "stock" if not adapted else adapted.stem if adapter.lower() == "auto" else adapter
        rows[name] = parameters.changed(model | {"adapter": adapter})
    return rows


def score_drive(arguments: Namespace, parameters: Parameters) -> MetricsByRow:
    _refuse(arguments, _FOR_STILLS, "is for stills, and this is a drive")
    if len(arguments.models or ()) > 1:
        raise InputError("a drive is scored with one --model")
    paths = arguments.dataset
    if kitti.is_kitti_folder(paths[0]):
        _refuse(arguments, _FOR_RECORDINGS, f"is for a recording, and {paths[0]} holds a detector's boxes")
        return _score_boxes(paths[0], parameters)
    truth, topics = _ground_truth(arguments), (arguments.visible_topic, arguments.thermal_topic)
    fps, rows = arguments.fps or _frame_rate(paths[0], truth), _rows(arguments, parameters)
    with closing(open_source(paths, fps, topics, parameters.fusion.cameras, points=arguments.points)) as source:
        return {name: measure_recording(source, row, truth) for name, row in rows.items()}
