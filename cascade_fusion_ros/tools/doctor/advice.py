"""The parameter file and the commands to use. Each command is one line that is safe to paste."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import yaml

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.tools.doctor.excerpt import Excerpt
from cascade_fusion_ros.tools.doctor.trial import Trial

_PARAMETERS, _CALIBRATION, _RECORDING = "fusion_params.yaml", "rig.yaml", "rig_bag"


def _parameter_file(parameters: Parameters) -> str:
    """Empty if every parameter is at its default."""
    fusion = parameters.fusion.model_dump(exclude_defaults=True) | parameters.ground.model_dump(exclude_defaults=True)
    detector = parameters.detector and parameters.detector.model_dump(exclude_defaults=True, exclude={"weights"})
    nodes = {"/**/fusion_node": fusion, "/**/detector_node": detector}
    sections = {node: {"ros__parameters": values} for node, values in nodes.items() if values}
    return yaml.safe_dump(sections, allow_unicode=True, sort_keys=False) if sections else ""


def advice(
    excerpt: Excerpt, bag: Path | None, parameters: Parameters, trial: Trial,
    detector: DetectorSettings | None,
) -> Iterator[str]:  # fmt: skip
    """Paragraphs. `parameters` has the remedies in it, and `trial` was run with them."""
    names = excerpt.names
    launch = ["ros2", "launch", "cascade_fusion_ros", "fusion.launch.py", *(f"{x}:={names[x]}" for x in names)]
    options = [f"--{camera}-topic={names[camera]}" for camera in names]
    if text := _parameter_file(parameters):
        yield f"Save this as {_PARAMETERS}:\n\n{text.rstrip()}"
        launch.append(f"params_file:={_PARAMETERS}")
        options.append(f"--params-file={_PARAMETERS}")

    if Cause.MISALIGNED in trial.faults or Cause.SHAPE_MISMATCH in trial.faults:
        footage = bag or _RECORDING
        commands = [] if bag else [["ros2", "bag", "record", "--output", _RECORDING, *sorted(names.values())]]
        commands.append(["cascade-fusion", "calibrate", f"--bag={footage}", *options, f"--output={_CALIBRATION}"])
        lead = "Calibrate:" if bag else "Record half a minute of driving, stop with Ctrl-C, and calibrate:"
        yield "\n\n".join([lead, "\n".join(map(shlex.join, commands))])
        launch.append(f"calibration:={_CALIBRATION}")
        options.append(f"--calibration={_CALIBRATION}")

    if detector:
        launch.append("detect:=true")
        if detector.weights:
            launch.append(f"weights:={detector.weights}")
        options.append(f"--weights={detector.weights or 'yolov5n'}")
        if trial.frames_with_points:
            launch.append(f"points:={excerpt.points_topic}")
            options.append(f"--points-topic={excerpt.points_topic}")
    yield f"Start the nodes:\n\n{shlex.join(launch)}"
    if bag:
        convert = ["cascade-fusion", "bag", str(bag), *options, "--output=fused.mp4"]
        yield f"Or make a video of the bag:\n\n{shlex.join(convert)}"
