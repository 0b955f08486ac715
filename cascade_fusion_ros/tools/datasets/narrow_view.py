"""Moved to pairs."""

from cascade_fusion_ros.tools.datasets.pairs import without_coverage

__all__ = ["without_coverage"]
