"""The parameter file and the commands to use. Each command is one line that is safe to paste."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from cascade_fusion_ros.base.settings import DetectorSettings, PipelineSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.doctor.trial import Trial

_PARAMETERS, _CALIBRATION, _RECORDING = "fusion_params.yaml", "rig.yaml", "rig_bag"


def _parameter_file(settings: PipelineSettings) -> str:
    """Empty if every parameter is at its default."""
    values = settings.model_dump(exclude_defaults=True)
    return yaml.safe_dump({"/**/fusion_node": {"ros__parameters": values}}, allow_unicode=True) if values else ""


def advice(
    names: Mapping[Camera, str], bag: Path | None, settings: PipelineSettings, trial: Trial,
    detector: DetectorSettings | None,
) -> Iterator[str]:  # fmt: skip
    """Paragraphs. `settings` has the remedies in it, and `trial` was run with them."""
    launch = ["ros2", "launch", "cascade_fusion_ros", "fusion.launch.py", *(f"{x}:={names[x]}" for x in CAMERAS)]
    options = [f"--{camera}-topic={names[camera]}" for camera in CAMERAS]
    if text := _parameter_file(settings):
        yield f"Save this as {_PARAMETERS}:\n\n{text.rstrip()}"
        launch.append(f"params_file:={_PARAMETERS}")
        options.append(f"--params-file={_PARAMETERS}")

    if {"misaligned", "shape_mismatch"} & set(trial.faults):
        footage = bag or _RECORDING
        commands = [] if bag else [["ros2", "bag", "record", "--output", _RECORDING, *sorted(names.values())]]
        commands.append(["cascade-fusion", "calibrate", f"--bag={footage}", *options, f"--output={_CALIBRATION}"])
        lead = "Calibrate:" if bag else "Record half a minute of driving, stop with Ctrl-C, and calibrate:"
        yield "\n\n".join([lead, "\n".join(map(shlex.join, commands))])
        launch.append(f"calibration:={_CALIBRATION}")
        options.append(f"--calibration={_CALIBRATION}")

    if detector:
        launch += ["detect:=true", *[f"weights:={detector.weights}"] * bool(detector.weights)]
        launch += [f"device:={detector.device}"] * (detector.device != "auto")
        options.append(f"--weights={detector.weights or 'yolov5n'}")
    yield f"Start the nodes:\n\n{shlex.join(launch)}"
    if bag:
        convert = ["cascade-fusion", "bag", str(bag), *options, "--output=fused.mp4"]
        yield f"Or make a video of the bag:\n\n{shlex.join(convert)}"
