"""Writing the results of a replay as a video or as a folder of images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size, compress, fit, resize, size_of
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.outputs import CONVERSION, OutputFile, OutputFolder, Outputs
from cascade_fusion_ros.tools.recordings.replay import Replayed
from cascade_fusion_ros.tools.recordings.source_factory import is_video
from cascade_fusion_ros.tools.recordings.video import VideoWriter

_MAX_PANEL_SIDE = 1280


Sink = Callable[[Replayed], None]


def is_mp4(path: Path) -> bool:
    return path.suffix.lower() == ".mp4"


def claim(outputs: Outputs, path: Path) -> OutputFile | OutputFolder:
    """Check that the output may be written, and return it: a file for an .mp4, and otherwise a folder."""
    if is_video(path) and not is_mp4(path):
        raise InputError(f"cannot write {path.suffix} videos; name the output .mp4")
    if path.suffix.lower() in (".bag", ".db3", ".mcap"):
        raise InputError(f"the output bag is a folder; name it without {path.suffix}")
    return outputs.file(path) if is_mp4(path) else outputs.folder(path, CONVERSION)


def drawn(result: Result, size: Size) -> Array:
    return resize(result.drawn(), size)


def with_inputs(result: Result, size: Size) -> Array:
    return side_by_side(result.inputs() | {"fused": result.drawn()}, fit(size, min(max(size), _MAX_PANEL_SIDE)))


@contextmanager
def video_sink(path: Path, render: Callable[[Result, Size], Array]) -> Iterator[Sink]:
    """`render` makes each video frame from a result, and is given the size of the first fused image."""
    size: Size | None = None

    def write(replayed: Replayed) -> None:
        nonlocal size
        if replayed.result.fused is None or not replayed.result.for_display:
            return
        size = size or size_of(replayed.result.fused)
        writer.write(render(replayed.result, size), replayed.log_ns)

    with VideoWriter(path) as writer:
        yield write


@contextmanager
def image_sink(folder: Path) -> Iterator[Sink]:
    numbers = count()

    def write(replayed: Replayed) -> None:
        if (result := replayed.result).fused is None or not result.for_display:
            return
        image = result.fused if result.tracks is None else result.drawn()
        name = f"{next(numbers):06d}_{result.capture.header.stamp_ns}.png"
        (folder / name).write_bytes(compress(image, ".png"))

    folder.mkdir()
    yield write
