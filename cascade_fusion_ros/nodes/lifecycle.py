"""A lifecycle node with checked parameters, which activates itself unless a manager is to drive it."""

import gc
import sys
import traceback
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from cascade_fusion_ros.base.errors import DeviceLostError, FusionError, one_line
from cascade_fusion_ros.base.parameters import NODES, Parameters
from cascade_fusion_ros.nodes.parameters import Vehicle, declare, given_parameters


class ManagedNode(LifecycleNode):
    """A subclass fills in the five steps below. `begin` is called once all nodes of the process exist."""

    # Kilted destroys every node at shutdown, even one whose constructor has raised.
    loaded = active = _managed = False

    def __init__(self, kind: str, vehicle: Vehicle, fixed: Collection[str]) -> None:
        super().__init__(kind, automatically_declare_parameters_from_overrides=True)
        self._kind, self.vehicle = kind, vehicle
        self.refusal: Exception | None = None  # why the last transition failed
        given = given_parameters(self, kind)
        vehicle.change(lambda tree: tree.started_with(kind, given), lambda _: None)
        declare(self, kind, vehicle.parameters.values(kind), fixed)
        service = self._service_change_state
        service.callback = partial(self._on_change_state, service.callback)

    def load(self) -> None:
        """Open the models and warm them up."""

    def start(self) -> None:
        """Subscribe."""

    def stop(self) -> None:
        """Undo `start`."""

    def unload(self) -> None:
        """Undo `load`, however far it came."""

    def change(self, parameters: Parameters) -> None:
        """Go on with these, or raise and change nothing. It is called in every state."""

    def begin(self) -> None:
        self.add_on_set_parameters_callback(self._on_parameters)
        for trigger in (self.trigger_configure, self.trigger_activate) if self.get_parameter("autostart").value else ():
            trigger()
            if self.refusal:
                raise self.refusal
        self._managed = True

    def _on_change_state(self, transition: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises for a transition that the state does not have, which would end the process."""
        try:
            return transition(request, response)
        except RuntimeError as error:
            self.get_logger().warning(f"refused a lifecycle request: {one_line(error).partition(', at ')[0]}")
            response.success = False
            return response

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
        if graphs := sys.modules.get("cascade_fusion_ros.inference.cuda_graph"):
            graphs.release(gc.collect)  # in turn with another node's capture
        else:
            gc.collect()

    def _attempt(self, step: Callable[[], None], undo: Callable[[], None]) -> Any:
        """rclpy would swallow an exception without a word."""
        try:
            step()
        except Exception as error:
            self.refusal = error
            if self._managed:
                self.get_logger().error(one_line(error) if isinstance(error, FusionError) else traceback.format_exc())
            if not isinstance(error, DeviceLostError):  # freeing its memory would abort the process
                undo()
            return TransitionCallbackReturn.FAILURE
        self.refusal = None
        return TransitionCallbackReturn.SUCCESS

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        if changes := {
            parameter.name: parameter.value for parameter in parameters if parameter.name in NODES[self._kind]
        }:
            try:
                self.vehicle.change(lambda tree: tree.of_node(self._kind, changes), self.change)
            except FusionError as error:
                return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)
