"""Superseded by `folders`."""

from cascade_fusion_ros.datasets.folders import check_distinct

__all__ = ["check_distinct"]
