"""cascade-fusion export: write fusion, with or without the detector, as an ONNX file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import onnx

from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.inference.detector import torch_network
from cascade_fusion_ros.networks.model_file import ModelFile, load_model
from cascade_fusion_ros.pipeline.fusion import expected_sizes
from cascade_fusion_ros.pipeline.perception import crop_hint
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tools.outputs import Outputs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, required=True, help="the .onnx file")
    size: dict[str, Any] = {"type": options.image_size, "metavar": "WIDTHxHEIGHT"}
    parser.add_argument("--size", help="the visible size (default: the calibration's; else 640x480, or any)", **size)
    parser.add_argument(
        "--thermal-size", help="after cropping (default: the calibration's, or the visible size)", **size
    )
    parser.add_argument(
        "--thermal-bits", type=int, choices=[8, 16, 32],
        help="the camera's samples; 16 and 32 go in as float32 (default: 16, or 8 for the cascade alone)",
    )  # fmt: skip
    parser.add_argument("--half", action="store_true", help="the networks in float16, and all else in float32")
    options.add_detector(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    output = Outputs(arguments).file(arguments.output)
    parameters = options.parameters(arguments)
    settings = parameters.fusion
    has_thermal_settings = any(getattr(settings.thermal, name) != default for name, default in ThermalSettings())
    raw = has_thermal_settings or arguments.thermal_size or arguments.thermal_bits or parameters.ground.calibration
    if raw or parameters.detector or arguments.half:
        graph = _whole_frame(arguments, parameters)
    else:
        graph = _cascade_alone(load_model(settings.model), arguments.size)
    with output.draft() as draft:
        onnx.save(graph, draft, format="protobuf")
    print(f"wrote {arguments.output}")


def _cascade_alone(model: ModelFile, size: Size | None) -> onnx.ModelProto:
    graph = model.graph(model.architecture)
    if size:
        for image in (*graph.graph.input, *graph.graph.output):
            for axis, side in enumerate((1, size[1], size[0])):
                image.type.tensor_type.shape.dim[axis].dim_value = side
    return graph


def _whole_frame(arguments: Namespace, parameters: Parameters) -> onnx.ModelProto:
    import torch

    from cascade_fusion_ros.networks.cascades import to_module
    from cascade_fusion_ros.tools.export.whole_frame import FixedDetection, WholeFrame

    settings, rig = parameters.fusion, RigSource(parameters).latest
    size = arguments.size or expected_sizes(rig)[0]
    thermal_size = arguments.thermal_size or (rig.calibration.thermal_size if rig.calibration else size)
    warp, detection, names = Warp(rig.calibration, thermal_size, size), None, {}
    if detector := parameters.detector:
        network, hint = torch_network(detector), crop_hint(rig.view(size), detector.horizon, 0.0)
        detection = FixedDetection(network, detector, size, warp.coverage, hint)
        names = {"names": str(dict(enumerate(network.names)))}
    cascade = to_module(load_model(settings.model))
    frame = WholeFrame(cascade, warp, detection, settings.thermal, arguments.thermal_bits or 16)
    graph = frame.graph(torch.float16 if arguments.half else torch.float32)
    onnx.helper.set_model_props(graph, names)
    return graph
