"""From a camera's decoded image to what the pipeline takes."""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.bit_depth import BitDepth
from cascade_fusion_ros.cameras.blindness import byte_swapped
from cascade_fusion_ros.cameras.frames import Camera
from cascade_fusion_ros.cameras.pixels import as_thermal, as_visible
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper, cropped


def validated(camera: Camera, image: Array, settings: ThermalSettings) -> Array:
    """At full depth. The crop comes first, because telemetry can look like colour."""
    if camera == "visible":
        return as_visible(image)
    return as_thermal(cropped(image, settings) if getattr(image, "ndim", 0) > 1 and len(image) else image)


def in_byte_order(thermal: Array, settings: ThermalSettings) -> tuple[Array, bool]:
    """Thermal with its bytes the right way round, and whether that goes against the setting."""
    if settings.swap_bytes and thermal.itemsize == 2:
        thermal = thermal.byteswap()
    return (thermal.byteswap(), True) if byte_swapped(thermal) else (thermal, False)


def visible_to_uint8(visible: Array, white: int) -> Array:
    """A visible image in 8 bits."""
    return visible if visible.dtype == np.uint8 else cv2.convertScaleAbs(visible, alpha=255 / white)


def in_eight_bits(camera: Camera, image: Array, settings: ThermalSettings) -> Array:
    """One still, as the pipeline would show it on its own pixels."""
    image = validated(camera, image, settings)
    return (
        visible_to_uint8(image, BitDepth().white(image))
        if camera == "visible"
        else ToneMapper(settings)(in_byte_order(image, settings)[0], 0)
    )
