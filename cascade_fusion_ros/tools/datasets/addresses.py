"""Moved to layouts."""

from cascade_fusion_ros.tools.datasets.layouts import THERMAL_NAMES, VISIBLE_NAMES

__all__ = ["THERMAL_NAMES", "VISIBLE_NAMES"]
