"""A folder of image pairs, or of one camera's images, read as a recording with a fixed frame rate."""

import logging
from collections.abc import Iterator, Sequence

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Camera, Frame
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.recordings.source import Source

log = logging.getLogger(__name__)


class FolderSource(Source):
    def __init__(self, samples: Sequence[SampleFiles], fps: float, cameras: Sequence[Camera] = CAMERAS) -> None:
        self._samples = samples
        self.names = {camera: str(path.parent) for camera in cameras if (path := getattr(samples[0], camera))}
        self.frames, self.period_ns = len(self.names) * len(samples), round(SECOND / fps)

    def items(self) -> Iterator[Frame]:
        for index, sample in enumerate(self._samples):
            try:
                images = {camera: read_image(getattr(sample, camera)) for camera in self.names}
            except InputError as error:
                log.warning("%s", error)
                self.damage = "some images could not be read"
                continue
            time_ns = index * self.period_ns
            for camera, image in images.items():
                yield Frame(camera, encode(image), time_ns, time_ns, camera)
