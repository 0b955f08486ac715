"""Moved to preprocessing."""

from cascade_fusion_ros.cameras.preprocessing import as_thermal as as_thermal
