"""cascade-fusion export."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import onnx

from cascade_fusion_ros.base.files import check_output, staged
from cascade_fusion_ros.base.settings import PipelineSettings
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.inference.detector import plan_looks, torch_network
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.rig.registration import Calibration, Warp


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, required=True, help="the .onnx file")
    size: dict[str, Any] = {"type": options.image_size, "metavar": "WIDTHxHEIGHT"}
    parser.add_argument("--size", help="the visible size (default: the calibration's; else 640x480, or any)", **size)
    parser.add_argument(
        "--thermal-size", help="after cropping (default: the calibration's, or the visible size)", **size
    )
    parser.add_argument(
        "--thermal-bits", type=int, choices=[8, 16, 32],
        help="the camera's samples; 16 and 32 go in as float32 (default: 16 with --weights or --calibration, else 8)",
    )  # fmt: skip
    options.add_detector(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    settings = options.pipeline_settings(arguments)
    inputs = [Path(path) for path in (settings.model, settings.calibration, arguments.weights) if path]
    check_output(arguments.output, inputs, overwrite=arguments.overwrite)
    whole = arguments.weights or arguments.thermal_size or arguments.thermal_bits or settings.calibration
    if whole or any(name.startswith("thermal.") for name, _ in arguments.set):
        graph = _whole_frame(arguments, settings)
    else:
        model = load_model(settings.model)
        graph = model.graph(model.architecture)
        for image in (*graph.graph.input, *graph.graph.output) if arguments.size else ():
            for axis, side in enumerate((1, *arguments.size[::-1])):
                image.type.tensor_type.shape.dim[axis].dim_value = side
    with staged(arguments.output) as draft:
        onnx.save(graph, draft)
    print(f"wrote {arguments.output}")


def _whole_frame(arguments: Namespace, settings: PipelineSettings) -> onnx.ModelProto:
    from cascade_fusion_ros.inference.detection_stage import DetectionStage
    from cascade_fusion_ros.inference.export import WholeFrame
    from cascade_fusion_ros.inference.stages import FusionStage
    from cascade_fusion_ros.networks.cascades import to_module

    calibration = Calibration.load(settings.calibration) if settings.calibration else None
    size = arguments.size or (calibration.visible_size if calibration else (640, 480))
    width, height = arguments.thermal_size or (calibration.thermal_size if calibration else size)
    warp = Warp(calibration, (width, height), size)
    fusion = FusionStage(to_module(load_model(settings.model)), warp, (width, height))
    detection, names = None, {}
    if chosen := options.detector_settings(arguments, settings):
        network = torch_network(chosen)
        looks = plan_looks(size, chosen.input_size, network.stride, distant=chosen.distant == "always")
        detection = DetectionStage(network, looks, warp.coverage)
        names = {"names": str(dict(enumerate(network.names)))}
    frame = WholeFrame(fusion, detection, settings.thermal, arguments.thermal_bits or 16)
    graph = frame.graph(size, (width, height + settings.thermal.crop_top + settings.thermal.crop_bottom))
    onnx.helper.set_model_props(graph, names)
    return graph
