"""Where a conversion's results go. An output appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import staged
from cascade_fusion_ros.base.images import Size, compress, fit, resize, size_of
from cascade_fusion_ros.base.ownership import marked
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.recordings.bag_sink import bag_sink
from cascade_fusion_ros.recordings.bag_source import BagSource
from cascade_fusion_ros.recordings.conversion import Converted, Sink
from cascade_fusion_ros.recordings.opening import is_video
from cascade_fusion_ros.recordings.video import VideoWriter

_MAX_PANEL_SIDE = 1280


@contextmanager
def _video_sink(path: Path, *, panels: bool) -> Iterator[Sink]:
    size: Size | None = None

    def write(converted: Converted) -> None:
        nonlocal size
        result = converted.stamped.result
        fused = result.drawn()
        size = size or fit(size_of(fused), min(max(size_of(fused)), _MAX_PANEL_SIDE) if panels else max(size_of(fused)))
        picture = side_by_side(result.inputs() | {"fused": fused}, size) if panels else resize(fused, size)
        writer.write(picture, converted.time_ns)

    with VideoWriter(path) as writer:
        yield write


@contextmanager
def _image_sink(folder: Path) -> Iterator[Sink]:
    numbers = count()

    def write(converted: Converted) -> None:
        result, fused, stamp_ns = converted.stamped[:3]
        picture = fused if result.detections is None else result.drawn()
        (folder / f"{next(numbers):06d}_{stamp_ns}.png").write_bytes(marked(compress(picture, ".png")))

    folder.mkdir()
    yield write


@contextmanager
def open_sink(path: Path, *, images: bool, panels: bool, originals: BagSource | None = None) -> Iterator[Sink]:
    """An .mp4, a folder of images, or else a bag."""
    if is_video(path) and path.suffix.lower() != ".mp4":
        raise InputError(f"cannot write {path.suffix} videos; name the output .mp4")
    if path.suffix.lower() in (".bag", ".db3", ".mcap"):
        raise InputError(f"the output bag is a folder; name it without {path.suffix}")
    if originals and (is_video(path) or images):
        raise InputError("--keep-topics needs a bag as the output")
    if path.exists() and path.is_dir() == is_video(path):
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'file'}, so this output cannot replace it")
    with staged(path) as draft:
        sink = (
            _video_sink(draft, panels=panels)
            if is_video(path)
            else _image_sink(draft)
            if images
            else bag_sink(draft, originals)
        )
        with sink as write:
            yield write
