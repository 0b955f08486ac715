"""cascade-fusion fuse."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.files import check_output
from cascade_fusion_ros.base.images import SUFFIXES, read_image, write_image
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import convert
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.recordings.conversion import Conversion
from cascade_fusion_ros.recordings.opening import is_video, open_source, still_pairs
from cascade_fusion_ros.recordings.sinks import open_sink

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--visible", type=Path, required=True, help="an image, a folder or a video")
    parser.add_argument("--thermal", type=Path, required=True, help="the same; folders are matched by file stem")
    parser.add_argument("--output", type=Path, required=True, help="an image, a folder or an .mp4")
    parser.add_argument("--side-by-side", action="store_true", help="show both cameras too in an .mp4")
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> int:
    settings, output = options.pipeline_settings(arguments), arguments.output
    inputs = [arguments.visible, arguments.thermal]
    single = output.suffix.lower() in SUFFIXES
    if single and (inputs[0].is_dir() or is_video(inputs[0])):
        raise InputError(f"{inputs[0]} holds many images; give a folder or an .mp4 as the output")
    if is_video(output) or all(map(is_video, inputs)):
        check_output(output, inputs, overwrite=arguments.overwrite)
        sink = open_sink(output, images=not is_video(output), panels=arguments.side_by_side)
        return convert(Conversion(open_source(inputs), Pipeline.from_settings(settings)), sink, output)

    pairs = still_pairs(*inputs)
    if not single and output.suffix and not output.is_dir() and inputs[0].is_file():
        raise InputError(f"cannot write '{output.suffix}' images; use one of {', '.join(SUFFIXES)}")
    targets = [output if single else output / f"{pair.name}.png" for pair in pairs]
    for target in targets:
        check_output(target, inputs, overwrite=arguments.overwrite)
    pipeline = Pipeline.from_settings(settings)
    written = 0
    for pair, target in zip(tqdm(pairs, unit="pair", disable=len(pairs) == 1, leave=False), targets, strict=True):
        pipeline.reset()  # stills need not be related
        try:
            result = pipeline.fuse(read_image(pair.visible), read_image(pair.thermal))
            blind = " and ".join(f"the {camera} image is {state}" for camera, state in result.failed.items())
            if result.fused is None:
                raise FrameError(Cause.BLIND, blind)
            for notice in result.notices.values():
                log.warning("%s: %s", pair.name, notice)
            if blind:
                log.warning("%s: %s, so it is left out", pair.name, blind)
            write_image(target, result.fused)
            written += 1
        except InputError as error:
            message = (
                f"cannot fuse {pair.visible} with {pair.thermal}: {error}"
                if isinstance(error, FrameError)
                else str(error)
            )
            if len(pairs) == 1:
                raise InputError(message) from error
            log.warning("%s", message)
    print(f"fused {written} of {len(pairs)} pairs into {output}")
    return int(written < len(pairs))
