"""Finding the rows of status words that some thermal cores add to their image."""

import numpy as np

from cascade_fusion_ros.base.images import Array

_SENSOR_ROWS = (60, 120, 192, 240, 256, 288, 384, 480, 512, 768, 1024)
_MAX_ROWS = 4
_STEP = 4  # times the usual step between two rows of the scene


def telemetry_rows(thermal: Array) -> tuple[int, int]:
    """How many there are at the top and at the bottom.

    The height must be a few rows more than a sensor's, and the image must change abruptly at that row.
    """
    extra = next((len(thermal) - rows for rows in _SENSOR_ROWS if 0 < len(thermal) - rows <= _MAX_ROWS), 0)
    if not extra:
        return 0, 0
    steps = np.abs(np.diff(np.nan_to_num(thermal.astype(np.float32)), axis=0)).reshape(len(thermal) - 1, -1).mean(1)
    top, bottom = steps[extra - 1], steps[-extra]
    if max(top, bottom) <= _STEP * np.median(steps):
        return 0, 0
    return (extra, 0) if top > bottom else (0, extra)
