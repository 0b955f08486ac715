"""The soiling model: a small convolutional network that says which parts of one image show a cover and not the scene.

It has no state. It reads a grey thumbnail of 96x72 pixels, and gives each of 12x9 cells a probability of being blocked.
`cascade-fusion train --config soiling` makes it, and docs/camera-health.md holds its model card.
"""

import os
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, resize, to_grey

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

FORMAT_VERSION = 1  # of the file; it fixes what `features` computes
VERSION_KEY = "soiling_format_version"
SHIPPED_MODEL = Path(__file__).parent / "weights" / "soiling.onnx"
THUMBNAIL_SIZE = (96, 72)
GRID_SIZE = (12, 9)
SMALL_SENSOR_PX = 240  # with fewer columns than this, even a sharp image gives a soft thumbnail
_LARGEST_VALUE = np.float32(1e9)  # a floating-point pixel beyond it is no measurement


def thumbnail(image: Array, quarter_turns: int = 0) -> Array:
    """A small upright grey copy, as float32 in the image's own levels, without dead pixels or NaN."""
    width, height = THUMBNAIL_SIZE[::-1] if quarter_turns % 2 else THUMBNAIL_SIZE
    if image.ndim == 2 and image.dtype != np.uint8:
        # Pixels without data lie far outside the scene's range. They are shown as the coldest, as tone mapping does.
        valid = (np.abs(image) < _LARGEST_VALUE) & (image != 0) & (image != 65535) & (image != -9999)
        if not valid.all():
            image = np.where(valid, image, image[valid].min() if valid.any() else 0)
        image = image if image.dtype == np.uint16 else image.astype(np.float32)
    # Averaging every pixel of a large image would take longer than the network does.
    large = image.shape[1] >= 3 * width
    if large:
        image = cv2.resize(image, (4 * width, 4 * height))
    grey = cv2.medianBlur(to_grey(image), 3).astype(np.float32)
    if large:
        grey = resize(grey, (2 * width, 2 * height))
    return np.ascontiguousarray(np.rot90(resize(grey, (width, height)), quarter_turns))


def features(grey: Array, white: float | None, width: int) -> Array:
    """The network's four input planes, from the thumbnail of an image of this width. `white` is None for thermal.

    The first three do not depend on gain or offset, so raw counts and 8-bit video look alike: the standardised image,
    its contrast-normalised high pass, and the logarithm of the local contrast. The fourth describes the camera: it is
    the brightness of a visible image, -1 for a small thermal sensor, and 0 for any other.
    """
    values = np.sort(grey[::3, ::3], axis=None)
    low, median, high = values[[len(values) // 10, len(values) // 2, -len(values) // 10]]
    centred = grey - median
    scaled = centred / (high - low + 0.02 * centred.std() + 1e-12)
    high_pass = scaled - cv2.blur(scaled, (3, 3))
    contrast = cv2.blur(np.abs(high_pass), (5, 5)) + 2e-4
    if white is None:
        camera = np.full_like(grey, -1 if width < SMALL_SENSOR_PX else 0)
    else:
        camera = 0.5 + np.sqrt(np.minimum(grey / white, 1))
    planes = [scaled / np.sqrt(0.25 + np.abs(scaled)), 0.5 * high_pass / contrast, 0.6 * np.log(contrast) + 3]
    return np.stack([*planes, camera], dtype=np.float32)


class SoilingModel:
    """Runs on the caller's thread, in ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"cannot load the soiling model {path}: {error}") from error
        version = self._session.get_modelmeta().custom_metadata_map.get(VERSION_KEY)
        if version is None:
            raise ModelError(f"{path} is not a soiling model from 'cascade-fusion train --config soiling'")
        if version != str(FORMAT_VERSION):
            raise ModelError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}")

    def __call__(self, grey: Array, white: float | None, width: int) -> Array:
        """For each cell of a thumbnail, the probability that it is blocked. The arguments are those of `features`."""
        probabilities: Array = self._session.run(None, {"features": features(grey, white, width)[None]})[0]
        return probabilities[0]


@cache
def load_soiling_model(setting: str = "") -> SoilingModel:
    """The file that `faults.soiling_model` names, or else the shipped model."""
    return SoilingModel(Path(setting).expanduser() if setting else SHIPPED_MODEL)
