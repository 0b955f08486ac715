"""What a bag's results were made from, so that a second run can tell which bags are already done."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.inference.detector import find_adapter
from cascade_fusion_ros.networks.download import checksum, find_weights
from cascade_fusion_ros.networks.model_file import SHIPPED, load_model
from cascade_fusion_ros.networks.tensor_file import WEIGHTS
from cascade_fusion_ros.tools.manifest import fingerprint, read_manifest
from cascade_fusion_ros.tools.outputs import OutputFolder
from cascade_fusion_ros.tools.survey.bag_discovery import bag_files
from cascade_fusion_ros.tools.survey.results import SUMMARY, Summary
from cascade_fusion_ros.tools.survey.track_table import FORMAT_VERSION

_FILE_PARAMETERS = ("model", "calibration", "weights", "adapter", "mask")
_BUILT_IN_NAMES = (*SHIPPED, "yolov5n", "auto", "none", "night", "night-fast")


def _given_files(parameters: Parameters) -> dict[str, Path]:
    values, files = parameters.values("fusion_node") | parameters.values("detector_node"), {}
    for name in _FILE_PARAMETERS:
        with suppress(OSError):  # a polygon may be too long for a path
            if values[name] not in _BUILT_IN_NAMES and (path := Path(values[name]).expanduser()).is_file():
                files[name] = path.absolute()
    return files


def with_absolute_paths(parameters: Parameters) -> Parameters:
    """A worker may have another working directory."""
    return parameters.changed({name: str(path) for name, path in _given_files(parameters).items()})


def settings_of(parameters: Parameters, topics: Mapping[str, str | None], rate_hz: float | None) -> Summary:
    """Everything that decides the results, apart from the bag itself."""
    assert parameters.detector
    load_model(parameters.fusion.model)  # this raises a clear error for an unknown model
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
        "rate_hz": rate_hz,
    }


def state_of(bag: Path) -> Summary:
    """The size and modification time of each of the bag's files."""
    return {x.name: {"bytes": x.stat().st_size, "modified_s": int(x.stat().st_mtime)} for x in bag_files(bag)}


def finished_summary(output: OutputFolder) -> Summary | None:
    """The summary of an earlier run, if it is unchanged and no other file of that run is missing."""
    listed = read_manifest(output.target).get(output.kind, {})
    whole = SUMMARY in listed and all((output.target / name).is_file() for name in listed)
    if not whole or fingerprint(output.target / SUMMARY) not in listed[SUMMARY]:
        return None
    return dict(json.loads((output.target / SUMMARY).read_bytes()))
