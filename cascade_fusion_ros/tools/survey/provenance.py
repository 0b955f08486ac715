"""What a bag's results were made from, and whether a folder holds them already."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.ownership import is_unchanged, read_record
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.inference.detector import find_adapter
from cascade_fusion_ros.networks.download import checksum, find_weights
from cascade_fusion_ros.networks.model_file import SHIPPED, load_model
from cascade_fusion_ros.networks.tensor_file import WEIGHTS
from cascade_fusion_ros.tools.outputs import OutputFolder
from cascade_fusion_ros.tools.survey.bag_discovery import bag_files

FORMAT_VERSION = 1  # of the summary and the table of tracks
SUMMARY, TRACKS = "summary.json", "tracks.csv"
Summary = dict[str, Any]

_MAY_NAME_FILES = ("model", "calibration", "weights", "adapter", "mask")
_NOT_FILES = (*SHIPPED, "yolov5n", "auto", "none", "night")


def _given_files(parameters: Parameters) -> dict[str, Path]:
    values, files = parameters.values("fusion_node") | parameters.values("detector_node"), {}
    for name in _MAY_NAME_FILES:
        with suppress(OSError):  # a polygon may be too long for a path
            if values[name] not in _NOT_FILES and (path := Path(values[name]).expanduser()).is_file():
                files[name] = path.absolute()
    return files


def with_whole_paths(parameters: Parameters) -> Parameters:
    """For a worker, which has another working directory."""
    return parameters.changed({name: str(path) for name, path in _given_files(parameters).items()})


def settings_of(parameters: Parameters, topics: Mapping[str, str | None]) -> Summary:
    """All that decides the results, but the bag."""
    assert parameters.detector
    load_model(parameters.fusion.model)  # it says what is wrong with a name that is no model
    files = {"model": WEIGHTS / f"{parameters.fusion.model}.safetensors"} | _given_files(parameters)
    files["weights"] = find_weights(parameters.detector.weights)
    if adapter := find_adapter(files["weights"], parameters.detector.adapter):
        files["adapter"] = adapter
    version = "unknown"
    with suppress(metadata.PackageNotFoundError):
        version = metadata.version("cascade_fusion_ros")
    return {
        "format_version": FORMAT_VERSION,
        "version": version,
        "weights": {name: {"file": path.name, "sha256": checksum(path)} for name, path in files.items()},
        "parameters": {
            node: {name: value for name, value in parameters.values(node).items() if name != "threads"}
            for node in ("fusion_node", "detector_node")
        },
        "given_topics": dict(topics),
    }


def state_of(bag: Path) -> Summary:
    """It changes when a file of the bag does."""
    return {x.name: {"bytes": x.stat().st_size, "modified_s": int(x.stat().st_mtime)} for x in bag_files(bag)}


def finished_summary(output: OutputFolder) -> Summary | None:
    """That of an earlier run, if it is as we wrote it and no file beside it is missing."""
    recorded = read_record(output.target).get(output.kind, {})
    whole = SUMMARY in recorded and all((output.target / name).is_file() for name in recorded)
    return read_summary(output.target) if whole and is_unchanged(output.target / SUMMARY, recorded[SUMMARY]) else None


def read_summary(folder: Path) -> Summary:
    return dict(json.loads((folder / SUMMARY).read_bytes()))
