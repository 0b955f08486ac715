"""The commands on a synthetic recording, each beside the plain steps that it cannot do without."""

import io
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stderr, redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rosbags.rosbag2 import Writer

from benchmarks.turns import Case, Work
from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.base.images import Array, resize, to_bgr, write_image
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.cli.main import main
from cascade_fusion_ros.messages.wire import IMAGE, image_bytes, standard_types
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.tools.recordings import sinks
from cascade_fusion_ros.tools.recordings.bag_sink import bag_sink
from cascade_fusion_ros.tools.recordings.replay import Replay, Replayed
from cascade_fusion_ros.tools.recordings.source_factory import open_source
from cascade_fusion_ros.tools.recordings.synthetic import FPS, FRAMES, night_drive
from cascade_fusion_ros.tools.recordings.video import VideoWriter

Pairs = Sequence[tuple[Array, Array]]
_STILLS = 12


def _write_inputs(folder: Path, pairs: Pairs) -> None:
    with Writer(folder / "bag", version=8) as bag:
        topics = [bag.add_connection(f"/{camera}/image_raw", IMAGE, typestore=standard_types()) for camera in CAMERAS]
        for index, pair in enumerate(pairs, 1):
            for topic, image in zip(topics, pair, strict=True):
                bag.write(topic, index * SECOND // FPS, image_bytes(image, index * SECOND // FPS, "camera"))
    for camera, images in zip(CAMERAS, zip(*pairs, strict=True), strict=True):
        with VideoWriter(folder / f"{camera}.mp4") as video:
            for index, image in enumerate(images):
                video.write(to_bgr(to_uint8(camera, image, ThermalSettings())), index * SECOND // FPS)
                write_image(folder / camera / f"{index}.png", image)
    # The two sets hold about as many pixels.
    for index in range(_STILLS):
        pair = next(night_drive(1, start=index * FRAMES // _STILLS))
        for name, height in (("even", 420), ("mixed", 364 + 16 * (index % 8))):
            for camera, image in zip(CAMERAS, pair, strict=True):
                write_image(folder / name / camera / f"{index}.png", resize(image, (640, height)))
            (folder / name / "labels").mkdir(exist_ok=True)
            (folder / name / "labels" / f"{index}.txt").write_text("0 0.5 0.5 0.1 0.3\n")


def _command(output: Path, *arguments: object) -> None:
    shutil.rmtree(output.parent, ignore_errors=True)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        failed = main([str(argument) for argument in arguments])
    if failed:
        raise FusionError(f"{arguments[0]} failed: {errors.getvalue()[-300:]}")


def _read(*paths: Path) -> None:
    with closing(open_source(paths)) as source:
        deque((decode(item.payload) for item in source.items() if isinstance(item, Frame)), 0)


def _process(pipeline: Pipeline, pairs: Pairs) -> None:
    for pair in pairs:
        pipeline.process(*pair)


def _write(output: Path, results: Sequence[Replayed], *, panels: bool) -> None:
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    if output.name == "bag":
        with bag_sink(output) as bag:
            deque(map(bag.write, results), 0)
        return
    layout = sinks.with_inputs if panels else sinks.drawn
    with sinks.video_sink(output, layout) if sinks.is_mp4(output) else sinks.image_sink(output) as write:
        deque(map(write, results), 0)


def cases(folder: Path, frames: int, weights: str, device: str) -> Iterator[Case]:
    pairs, bag, out, results = list(night_drive(frames)), folder / "bag", folder / "out", list[Replayed]()
    _write_inputs(folder, pairs)
    fusion = Pipeline(device=device)
    with closing(open_source([bag])) as source, redirect_stderr(io.StringIO()):
        results.extend(Replay(source, fusion.parameters).results())

    def command(name: str, *arguments: object, to: str = "") -> Work:
        options = [*(["--device", device] if name != "calibrate" else []), *(["--output", out / to] if to else [])]
        return partial(_command, out / to if to else out / "none", name, *arguments, *options)

    def steps(inputs: Sequence[Path], to: str, pipeline: Pipeline = fusion) -> tuple[str, list[Work], int]:
        writing = partial(_write, out / to, results, panels=inputs[0] == bag)
        return (
            "reading, processing and writing",
            [partial(_read, *inputs), partial(_process, pipeline, pairs), writing],
            frames,
        )

    for to, options in (("bag", []), ("video.mp4", []), ("images", ["--images"])):
        yield Case(f"bag to {to}", command("bag", bag, *options, to=to), *steps([bag], to))
    for name, suffix, to in (("folders", "", "images"), ("videos", ".mp4", "video.mp4")):
        visible, thermal = (folder / f"{camera}{suffix}" for camera in CAMERAS)
        work = command("fuse", "--visible", visible, "--thermal", thermal, to=to)
        yield Case(f"fuse on {name}", work, *steps([visible, thermal], to))
    yield Case("extract", command("extract", bag, to="set"), "reading", [partial(_read, bag)], frames)
    stills = [folder / "even" / camera for camera in CAMERAS]
    calibrate = command("calibrate", "--visible", stills[0], "--thermal", stills[1], to="rig.yaml")
    yield Case("calibrate", calibrate, "reading", [partial(_read, *stills)], _STILLS)
    detecting = ["--weights", weights] if weights else []
    mixed, even = (command("evaluate", folder / name, *detecting) for name in ("mixed", "even"))
    yield Case("evaluate on mixed sizes", mixed, "on one size", [even], _STILLS)
    if weights:
        work = command("bag", bag, *detecting, to="bag")
        yield Case("bag with the detector", work, *steps([bag], "bag", Pipeline(weights, device=device)))
    if weights and find_spec("torch") and Path(weights).suffix.lower() != ".onnx":
        from benchmarks.training import training_step

        yield training_step(folder / "even", weights, device)
