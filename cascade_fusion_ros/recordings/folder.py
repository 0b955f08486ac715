"""A folder of pairs as a recording."""

import logging
from collections.abc import Iterator

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.datasets.folders import PairFiles
from cascade_fusion_ros.recordings.source import Source

log = logging.getLogger(__name__)


class FolderSource(Source):
    def __init__(self, pairs: list[PairFiles], fps: float) -> None:
        self._pairs = pairs
        self.names = {"visible": str(pairs[0].visible.parent), "thermal": str(pairs[0].thermal.parent)}
        self.frames, self.period_ns = 2 * len(pairs), round(SECOND / fps)

    def items(self) -> Iterator[Frame]:
        for index, pair in enumerate(self._pairs):
            try:
                images = read_image(pair.visible), read_image(pair.thermal)
            except InputError as error:
                log.warning("%s", error)
                self.damage = "some images could not be read"
                continue
            time_ns = index * self.period_ns
            for camera, image in zip(CAMERAS, images, strict=True):
                yield Frame(camera, encode(image), time_ns, time_ns, camera)
