"""Moved to labels."""

from cascade_fusion_ros.tools.datasets.labels import MODEL_LABELLED

__all__ = ["MODEL_LABELLED"]
