"""cascade-fusion fuse."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import SUFFIXES, Array, read_image, write_image
from cascade_fusion_ros.cameras.frames import FrameSet
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import report
from cascade_fusion_ros.pipeline.pipeline import Stages
from cascade_fusion_ros.tools.datasets.folders import PairFiles
from cascade_fusion_ros.tools.outputs import CONVERSION, Outputs
from cascade_fusion_ros.tools.recordings import sinks
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source_factory import is_video, open_source, still_pairs

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--visible", type=Path, required=True, help="an image, a folder or a video")
    parser.add_argument("--thermal", type=Path, required=True, help="the same; folders are matched by file stem")
    parser.add_argument("--output", type=Path, required=True, help="an image, a folder or an .mp4")
    parser.add_argument("--side-by-side", action="store_true", help="show both cameras too in an .mp4")
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> int:
    outputs, parameters, output = Outputs(arguments), options.fusion_parameters(arguments), arguments.output
    inputs = [arguments.visible, arguments.thermal]
    single = output.suffix.lower() in SUFFIXES
    if single and (inputs[0].is_dir() or is_video(inputs[0])):
        raise InputError(f"{inputs[0]} holds many images; give a folder or an .mp4 as the output")
    if is_video(output) or all(map(is_video, inputs)):
        target = sinks.claim(outputs, output)
        replay = Replay(open_source(inputs, cameras=parameters.fusion.cameras), parameters)
        layout = sinks.with_inputs if arguments.side_by_side else sinks.drawn
        with (
            target.draft() as draft,
            sinks.video_sink(draft, layout) if is_video(output) else sinks.image_sink(draft) as write,
        ):
            for replayed in replay.outputs():
                write(replayed)
        report(replay, output)
        return 0

    pairs = still_pairs(*inputs)
    if not single and output.suffix and not output.is_dir() and inputs[0].is_file():
        raise InputError(f"cannot write '{output.suffix}' images; use one of {', '.join(SUFFIXES)}")
    if single:
        with outputs.file(output).draft() as draft:
            write_image(draft, _fuse(Stages(parameters), pairs[0]))
        written = 1
    else:
        with outputs.growing(output, CONVERSION, [f"{pair.name}.png" for pair in pairs]).draft() as draft:
            written = _fuse_all(Stages(parameters), pairs, draft)
    print(f"fused {written} of {len(pairs)} pairs into {output}")
    return int(written < len(pairs))


def _fuse_all(stages: Stages, pairs: list[PairFiles], folder: Path) -> int:
    """Return how many pairs were fused. One bad pair among several is only a warning."""
    written = 0
    for pair in tqdm(pairs, unit="pair", disable=len(pairs) == 1, leave=False):
        try:
            write_image(folder / f"{pair.name}.png", _fuse(stages, pair))
            written += 1
        except InputError as error:
            if len(pairs) == 1:
                raise
            log.warning("%s", error)
    return written


def _fuse(stages: Stages, pair: PairFiles) -> Array:
    stages.reset()  # stills need not be related
    refusal = f"cannot fuse {pair.visible} with {pair.thermal}"
    try:
        result = stages.process(FrameSet.of_arrays(read_image(pair.visible), read_image(pair.thermal)))
    except FrameError as error:
        raise InputError(f"{refusal}: {error}") from error
    assert result  # the first frame of a stream is never late
    capture = result.capture
    if result.fused is None:
        raise InputError(f"{refusal}: {capture.failures}")
    for notice in result.notices.values():
        log.warning("%s: %s", pair.name, notice)
    if capture.failed:
        log.warning("%s: %s, so it is left out", pair.name, capture.failures)
    return result.fused
