"""Images whose paths do not say which camera took them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.tools.datasets.addresses import Key, camera_in
from cascade_fusion_ros.tools.datasets.tree import File, warn_ignored

log = logging.getLogger(__name__)

_LOOKED_AT = 5
_MOST_TINT = 4  # grey levels between the channels of a grey image that was saved as a colour JPEG


def camera_images(images: Sequence[File]) -> list[File]:
    """Without the other images in a set that names its cameras: they are results, masks or copies."""
    cameras: dict[Key, set[str]] = defaultdict(set)
    for _, address in images:
        if address.camera:
            cameras[address.set].add(address.camera)
    kept, doubtful = [], set()
    for image in images:
        key = image.address.key
        beside = [] if image.address.camera else [cameras[key[:n]] for n in range(len(key)) if key[:n] in cameras]
        if not beside:
            kept.append(image)
        elif len(beside[-1]) == 1:
            doubtful.add(image.path.parent)
    warn_ignored(sorted(doubtful), "if its images are the other camera's, name it 'visible' or 'thermal'")
    return kept


def guess_camera(root: Path, files: Sequence[File]) -> str:
    """The camera of a set whose folders do not name one."""
    names = (*reversed(files[0].address.folders), root.absolute().name)
    if camera := next(filter(None, map(camera_in, names)), None):
        return camera
    images = (read_image(x.path) for x in files[:: -(-len(files) // _LOOKED_AT)])
    is_grey = all(image.ndim == 2 or np.ptp(image, axis=2).max() <= _MOST_TINT for image in images)
    camera, other = ("thermal", "visible") if is_grey else ("visible", "thermal")
    log.warning(
        "the images in %s are %s, so they are taken as %s; if they are not, put '%s' in the name of %s",
        files[0].path.parent, "grey" if is_grey else "in colour", camera, other, root,
    )  # fmt: skip
    return camera
