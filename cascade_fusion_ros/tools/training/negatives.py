"""Turns recordings with nobody in them into negative training frames, which need no labels."""

import logging
from pathlib import Path

from cascade_fusion_ros.base.images import Array, fit, resize, size_of, write_image
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, FrameSet
from cascade_fusion_ros.tools.datasets.folders import PairFiles, SampleFiles
from cascade_fusion_ros.tools.recordings.extraction import as_example
from cascade_fusion_ros.tools.recordings.folder import FolderSource
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.training.crops import DETECTOR_SIDE

log = logging.getLogger(__name__)

_FRAME_INTERVAL_NS = SECOND // 2


def store_frames(source: Source, name: str, parameters: Parameters, folder: Path) -> list[SampleFiles]:
    """Write the images as the node would prepare them to `folder`: every still, or two frames a second."""
    samples: list[SampleFiles] = []
    last_ns = None

    def due(frames: FrameSet) -> bool:
        return last_ns is None or abs(frames.frames[0].arrival_ns - last_ns) >= _FRAME_INTERVAL_NS

    replay, stills = Replay(source, parameters), isinstance(source, FolderSource)
    for replayed in replay.results(wanted=lambda frames: stills or due(frames)):
        last_ns, images, index = replayed.log_ns, as_example(replayed.result).images, len(samples)
        visible, thermal = (_stored(images.get(camera), folder / f"{camera}/{index}.png") for camera in CAMERAS)
        location = f"{name}, image {index + 1}" if stills else f"{name} at {replay.elapsed_s:.1f} s"
        samples.append(
            PairFiles(location, visible, thermal) if visible and thermal else SampleFiles(location, visible, thermal)
        )
    if source.damage:
        log.warning("%s: %s", name, source.damage)
    return samples


def _stored(image: Array | None, path: Path) -> Path | None:
    if image is None:
        return None
    size = size_of(image)
    write_image(path, resize(image, fit(size, min(max(size), DETECTOR_SIDE))))
    return path
