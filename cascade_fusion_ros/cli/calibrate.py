"""cascade-fusion calibrate."""

import math
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, write_image
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import FusionSettings
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import CAMERAS, Frame, FrameSet
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.rig.calibration_formats import read_camchain
from cascade_fusion_ros.rig.geometry import DEFAULT_DISTANCE_M
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import camera_pose
from cascade_fusion_ros.tools.calibration.camera_files import read_camera_files
from cascade_fusion_ros.tools.calibration.fit import fit_footage, fit_points
from cascade_fusion_ros.tools.calibration.footage import common_sizes
from cascade_fusion_ros.tools.calibration.overlay import alignment_overlay
from cascade_fusion_ros.tools.calibration.points import read_points
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.recordings.source_factory import open_source

_MAX_PAIRS = 48


def add_arguments(parser: ArgumentParser) -> None:
    footage = parser.add_argument_group("footage", "With an imported calibration, it is used only for the overlay.")
    footage.add_argument("--visible", type=Path, help="an image, a folder or a video")
    footage.add_argument("--thermal", type=Path, help="the same")
    footage.add_argument("--bag", type=Path, help="a bag, instead of --visible and --thermal")
    source = parser.add_argument_group("instead of matching edges").add_mutually_exclusive_group()
    source.add_argument(
        "--points", type=Path, metavar="FILE",
        help="picked pixels: 'thermal_x thermal_y visible_x visible_y' on each line",
    )  # fmt: skip
    source.add_argument("--kalibr", type=Path, metavar="FILE", help="Kalibr's camchain; the topic options choose in it")
    source.add_argument(
        "--camera-files", type=Path, nargs=2, metavar=("VISIBLE", "THERMAL"), help="camera_calibration's YAML files"
    )
    rig = parser.add_argument_group("with --kalibr or --camera-files")
    rig.add_argument("--height", type=options.positive, metavar="M", help="of the visible camera over the road")
    rig.add_argument("--pitch", type=float, metavar="DEGREES", help="how far it looks down. Default: 0.")
    rig.add_argument(
        "--distance", type=options.positive, metavar="M",
        help=f"the range at which the views are aligned above the road. Default: {DEFAULT_DISTANCE_M:g}.",
    )  # fmt: skip
    files = parser.add_argument_group("with --camera-files")
    files.add_argument(
        "--pose", type=float, nargs=7, metavar=("X", "Y", "Z", "QX", "QY", "QZ", "QW"),
        help="of the thermal optical frame in the visible one, in metres",
    )  # fmt: skip
    files.add_argument("--rectified", nargs="+", choices=CAMERAS, help="the cameras whose images will be rectified")
    parser.add_argument("--output", type=Path, required=True, help="the YAML file; an overlay is written beside it")
    options.add_topics(parser)
    options.add_settings(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    paths = [path for path in (arguments.visible, arguments.thermal, arguments.bag) if path]
    imported = arguments.camera_files or arguments.kalibr
    if len(paths) != (1 if arguments.bag else 2) and (paths or not imported):
        raise InputError("give --visible and --thermal, or --bag, or --kalibr, or --camera-files")
    _check_dependent_options(arguments)
    outputs = Outputs(arguments)
    output = outputs.file(arguments.output)
    overlay = outputs.file(output.path.with_name(f"{output.path.stem}_overlay.png")) if paths else None
    parameters = options.fusion_parameters(arguments)
    calibration, notes = _import(arguments, parameters.fusion) if imported else (None, [])
    if paths:
        with closing(open_source(paths, topics=(arguments.visible_topic, arguments.thermal_topic))) as source:
            pairs = _spread_pairs(source, parameters)
    if calibration is None:
        calibration, notes = _fit(pairs, arguments.points)
    with output.draft() as draft:
        calibration.save(draft)
        if overlay:
            with overlay.draft() as overlay_draft:
                write_image(overlay_draft, alignment_overlay(pairs[:: math.ceil(len(pairs) / 4)], calibration))
            notes.append(f"check that the red thermal outlines lie on the scene in {overlay.path}")
    print(f"wrote {arguments.output}", *notes, sep="\n")


def _check_dependent_options(arguments: Namespace) -> None:
    rig = "--kalibr or --camera-files", arguments.kalibr or arguments.camera_files
    files, height = ("--camera-files", arguments.camera_files), ("--height", arguments.height)
    needs = {"height": rig, "distance": rig, "pitch": height, "pose": files, "rectified": files}
    for name, (required, given) in needs.items():
        if getattr(arguments, name) is not None and not given:
            raise InputError(f"--{name} needs {required}")
    if not abs(arguments.pitch or 0) <= 90:
        raise InputError("--pitch must be from -90 to 90 degrees")


def _import(arguments: Namespace, settings: FusionSettings) -> tuple[Calibration, list[str]]:
    if arguments.kalibr:
        rig, notes = read_camchain(arguments.kalibr, arguments.visible_topic, arguments.thermal_topic)
    else:
        rectified = {camera: camera in (arguments.rectified or ()) for camera in CAMERAS}
        rig, notes = read_camera_files(arguments.camera_files, arguments.pose, rectified)
    rig["distance_m"] = arguments.distance or settings.rig.distance_m
    rig["telemetry_rows"] = settings.thermal.crop_top, settings.thermal.crop_bottom
    if arguments.height:
        rig["base_from_visible"] = camera_pose(arguments.height, math.radians(arguments.pitch or 0)).tolist()
    else:
        notes.append("the ground is unknown; add --height and --pitch to line up the near road too")
    return Calibration.build(rig, "rig"), notes


def _fit(pairs: list[tuple[Array, Array]], points: Path | None) -> tuple[Calibration, list[str]]:
    sizes = common_sizes(pairs)
    fit = fit_points(*read_points(points, *sizes), *sizes) if points else fit_footage(pairs)
    return fit.calibration, [fit.describe()]


def _spread_pairs(source: Source, parameters: Parameters) -> list[tuple[Array, Array]]:
    """Sample pairs evenly from a recording of any length, in bounded memory."""
    if len(source.names) < len(CAMERAS):
        raise InputError(f"cannot calibrate: the recording holds only the {next(iter(source.names))} camera")
    replay, settings = Replay(source, parameters.changed({"calibration": "", "device": "cpu"})), parameters.fusion
    kept: list[FrameSet] = []
    stride = 1
    for index, frames in enumerate(frames for frames in replay.frame_sets() if frames.visible and frames.thermal):
        if index % stride == 0:
            kept.append(frames)
        if len(kept) > _MAX_PAIRS:
            kept, stride = kept[::2], 2 * stride
    if not kept:
        raise replay.no_output_error()

    def still(frame: Frame) -> Array:
        return to_uint8(frame.camera, decode(frame.payload, getattr(settings, frame.camera).encoding), settings.thermal)

    return [(still(visible), still(thermal)) for visible, thermal in (frames.frames for frames in kept)]
