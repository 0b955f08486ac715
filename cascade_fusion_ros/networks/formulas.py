"""The per-pixel formulas of the `drive` model, written once for PyTorch and for the CPU kernel.

There are no number literals here, because Numba would widen float32 to float64 for them.
"""

from typing import Any


def illumination(y: Any, darkness: Any) -> Any:
    """The Retinex illumination: `darkness` at black and 1 at white, so that dividing by it cannot clip."""
    return darkness + y - darkness * y


def fused_luma(enhanced: Any, normalised: Any, excess: Any, visible: Any, thermal: Any, offset: Any, hot: Any) -> Any:
    """`normalised` is normalised thermal, and `excess` its part above the threshold. See `FusionCoefficients`."""
    return visible * enhanced + thermal * normalised + offset + hot * excess
