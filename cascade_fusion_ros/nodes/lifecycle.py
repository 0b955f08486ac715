"""A lifecycle node with checked parameters, which activates itself unless a manager is to drive it."""

import gc
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any, Generic

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from cascade_fusion_ros.base.errors import FusionError, one_line
from cascade_fusion_ros.base.settings import Model, build, flatten
from cascade_fusion_ros.nodes.parameters import declare


class ManagedNode(LifecycleNode, Generic[Model]):
    """A subclass fills in the five steps below, and ends its constructor with `begin`."""

    # Kilted destroys every node at shutdown, even one whose constructor has raised.
    loaded = active = _managed = False

    def __init__(self, name: str, settings: type[Model], fixed: Collection[str]) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.settings: Model = declare(self, settings, fixed)
        self.refusal: Exception | None = None  # why the last transition failed

    def load(self) -> None:
        """Open the models and warm them up."""

    def start(self) -> None:
        """Subscribe."""

    def stop(self) -> None:
        """Undo `start`."""

    def unload(self) -> None:
        """Undo `load`, however far it came."""

    def change(self, settings: Model) -> None:
        """Go on with these settings, or raise and change nothing."""

    def begin(self, *, autostart: bool) -> None:
        self.add_on_set_parameters_callback(self._on_parameters)
        for trigger in (self.trigger_configure, self.trigger_activate) if autostart else ():
            trigger()
            if self.refusal:
                raise self.refusal
        self._managed = True

    def on_configure(self, _: Any) -> Any:
        result = self._attempt(self.load, self._release)
        self.loaded = self.refusal is None
        return result

    def on_activate(self, _: Any) -> Any:
        result = self._attempt(self.start, self.stop)
        self.active = self.refusal is None
        return result

    def on_deactivate(self, _: Any) -> Any:
        self.active = False
        self.stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, _: Any) -> Any:
        self._release()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> Any:
        self.on_deactivate(state)
        return self.on_cleanup(state)

    def destroy_node(self) -> None:
        if self.active:
            self.on_deactivate(None)
        super().destroy_node()

    def _release(self) -> None:
        self.loaded = False
        self.unload()
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def _attempt(self, step: Callable[[], None], undo: Callable[[], None]) -> Any:
        """rclpy would swallow an exception without a word."""
        try:
            step()
        except Exception as error:
            self.refusal = error
            if self._managed:
                self.get_logger().error(one_line(error) if isinstance(error, FusionError) else traceback.format_exc())
            undo()
            return TransitionCallbackReturn.FAILURE
        self.refusal = None
        return TransitionCallbackReturn.SUCCESS

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        values = flatten(self.settings.model_dump())
        if changes := {parameter.name: parameter.value for parameter in parameters if parameter.name in values}:
            try:
                settings = build(type(self.settings), values | changes, "parameter")
                self.change(settings)
            except FusionError as error:
                return SetParametersResult(successful=False, reason=str(error))
            self.settings = settings
        return SetParametersResult(successful=True)
