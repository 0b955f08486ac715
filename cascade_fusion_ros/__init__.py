"""Night vision from a visible and a thermal camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cascade_fusion_ros.base.dependencies import explained_imports

if TYPE_CHECKING:
    from cascade_fusion_ros.base.errors import FusionError
    from cascade_fusion_ros.base.settings import ThermalSettings
    from cascade_fusion_ros.pipeline.fuser import Fuser
    from cascade_fusion_ros.pipeline.pipeline import Pipeline
    from cascade_fusion_ros.tracking.tracker import Tracker

__all__ = ["Fuser", "FusionError", "Pipeline", "ThermalSettings", "Tracker"]
_MODULES = {
    "Fuser": "pipeline.fuser",
    "FusionError": "base.errors",
    "Pipeline": "pipeline.pipeline",
    "ThermalSettings": "base.settings",
    "Tracker": "tracking.tracker",
}


def __getattr__(name: str) -> Any:
    # On first use only: `ros2 launch` imports this package in a Python that may lack its requirements.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explained_imports():
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
