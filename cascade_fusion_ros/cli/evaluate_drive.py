"""cascade-fusion evaluate, on a drive."""

import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.inference.detector import find_adapter
from cascade_fusion_ros.networks.adapter_file import NIGHT
from cascade_fusion_ros.networks.download import find_weights
from cascade_fusion_ros.tools.datasets import kitti
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, find_drive_labels, read_drive_labels
from cascade_fusion_ros.tools.datasets.positions import read_measurements
from cascade_fusion_ros.tools.evaluation.comparison import Figures
from cascade_fusion_ros.tools.evaluation.drives import Truth, drive_figures, recording_figures, track_boxes
from cascade_fusion_ros.tools.recordings.bag_files import is_bag
from cascade_fusion_ros.tools.recordings.source_factory import is_video, open_source

_FOR_STILLS = ("fused", "fault", "compare", "report")
_FOR_RECORDINGS = ("labels", "places", "nobody", "fps", "adapters", "weights")


def is_drive(arguments: Namespace) -> bool:
    path, *more = arguments.dataset
    if more or arguments.labels or arguments.places or arguments.fps:
        return True
    if not path.is_dir():
        return is_video(path) or is_bag(path)
    if kitti.holds_boxes(path) or find_drive_labels(path):
        return True
    # A set of stills has folders, and may keep the recording that it was cut from.
    entries = list(path.iterdir())
    return not any(map(Path.is_dir, entries)) and (is_bag(path) or any(map(is_video, entries)))


def _refuse(arguments: Namespace, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(arguments, name):
            raise InputError(f"--{name.replace('adapters', 'adapter')} {reason}")


def _truth(arguments: Namespace) -> Truth:
    recording, measured = arguments.dataset[0], read_measurements(arguments.places) if arguments.places else None
    path = arguments.labels or find_drive_labels(recording)
    labels = read_drive_labels(path) if path else DriveLabels({})
    anyone = any(frame.people for frame in labels.frames.values())
    if arguments.nobody and (anyone or measured):
        raise InputError(f"--nobody is given, but {path if anyone else arguments.places} holds people")
    if anyone or arguments.nobody:
        return Truth(labels, measured)
    if measured:
        return Truth(None, measured)
    lack = f"{path} holds no person" if path else f"{recording} has no gt.txt"
    raise InputError(f"{lack}; give --labels FILE, or --nobody if there is nobody on this drive")


def _frame_rate(recording: Path, truth: Truth) -> float:
    """Of a folder of frames: as MOT's seqinfo.ini says, or KITTI's, or 30."""
    described = recording / "seqinfo.ini"
    if described.is_file() and (rate := re.search(rb"(?i)frameRate\s*=\s*([1-9]\d*(\.\d+)?)", described.read_bytes())):
        return float(rate[1])
    return 1 / kitti.PERIOD_S if truth.labels and truth.labels.places else 30


def _score_boxes(root: Path, parameters: Parameters) -> Figures:
    assert parameters.detector is not None
    tracking = parameters.detector.model_dump(include=set(TrackingSettings.model_fields))
    if parameters.ground.camera_height_m:
        tracking |= parameters.ground.model_dump(include={"camera_height_m", "camera_pitch_deg"})
    drives = kitti.read_boxed_drives(root)
    rows = {"with poses": True, "without poses": False} if drives[0].poses else {"without poses": False}
    return {
        name: drive_figures([track_boxes(x, with_poses=posed, **tracking) for x in drives])
        for name, posed in rows.items()
    }


def _rows(arguments: Namespace, parameters: Parameters) -> dict[str, Parameters]:
    """One for each adapter. All are checked before the first drives."""
    assert parameters.detector is not None
    weights, rows = find_weights(parameters.detector.weights), {}
    model = {"model": arguments.models[0]} if arguments.models else {}
    for adapter in arguments.adapters or [parameters.detector.adapter]:
        adapted = find_adapter(weights, adapter)
        name = "stock" if not adapted else NIGHT if adapter.lower() == "auto" else adapter
        rows[name] = parameters.changed(model | {"adapter": adapter})
    return rows


def score_drive(arguments: Namespace, parameters: Parameters) -> Figures:
    _refuse(arguments, _FOR_STILLS, "is for stills, and this is a drive")
    if arguments.name != "person" or len(arguments.models or ()) > 1:
        raise InputError("a drive is scored for the class person, and with one --model")
    paths = arguments.dataset
    if kitti.holds_boxes(paths[0]):
        _refuse(arguments, _FOR_RECORDINGS, f"is for a recording, and {paths[0]} holds a detector's boxes")
        return _score_boxes(paths[0], parameters)
    truth, topics = _truth(arguments), (arguments.visible_topic, arguments.thermal_topic)
    fps, rows = arguments.fps or _frame_rate(paths[0], truth), _rows(arguments, parameters)
    with closing(open_source(paths, fps, topics, parameters.fusion.cameras)) as source:
        return {name: recording_figures(source, row, truth) for name, row in rows.items()}
