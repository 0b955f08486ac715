"""A lifecycle node with validated parameters. It activates itself, unless a lifecycle manager is to drive it."""

import gc
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from cascade_fusion_ros.base.errors import DeviceLostError, FusionError, InputError, one_line
from cascade_fusion_ros.base.parameters import GROUND, NODES, Parameters
from cascade_fusion_ros.nodes.parameters import declare_settings

# These describe the vehicle, not a node. Two nodes in one process keep them equal, whichever of them is given one.
_SHARED_PARAMETERS = (*GROUND, "mask", "faults.grace_s", "faults.without_thermal", "faults.detect_blocked")
_PARAMETER_LOCK = threading.RLock()  # each node has its own executor, and a change may reach both nodes


class ManagedNode(LifecycleNode):
    """A subclass implements `load`, `start`, `stop`, `unload` and `apply`."""

    # Kilted destroys every node at shutdown, even one whose constructor has raised, so these need class defaults.
    loaded = active = _begun = False

    def __init__(self, kind: str, read_only: Collection[str]) -> None:
        super().__init__(kind, automatically_declare_parameters_from_overrides=True)
        self.settings = declare_settings(self, kind, read_only)
        self.transition_error: Exception | None = None  # why the last transition failed
        self._kind = kind
        self._peer: ManagedNode | None = None
        self.add_on_set_parameters_callback(self._on_set_parameters)
        (service,) = (service for service in self.services if service.srv_type is ChangeState)
        service.callback = partial(self._on_change_state, service.callback)

    def load(self) -> None:
        """Open the models and warm them up."""

    def start(self) -> None:
        """Subscribe, and start working."""

    def stop(self) -> None:
        """Undo `start`."""

    def unload(self) -> None:
        """Undo `load`, even if it failed half way."""

    def apply(self, settings: Parameters) -> None:
        """Continue with new settings, or raise and change nothing. This is called in every lifecycle state."""

    def share_parameters_with(self, peer: "ManagedNode") -> None:
        """Keep the shared parameters of both nodes equal. Where both were given a value, this node's wins."""
        self._peer, peer._peer = peer, self
        for node in (self, peer):
            fields, values = NODES[node._kind], node.settings.values(node._kind)
            node._send_to_peer({name: value for name, value in values.items() if value != fields[name].default})

    def begin(self) -> None:
        """Configure and activate, if `autostart` is set. This is called once all nodes of the process exist."""
        if self.get_parameter("autostart").value:
            for trigger in (self.trigger_configure, self.trigger_activate):
                trigger()
                if self.transition_error:
                    raise self.transition_error
        self._begun = True

    def _on_change_state(self, transition: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises for a transition that the current state does not have, which would end the process."""
        try:
            return transition(request, response)
        except RuntimeError as error:
            self.get_logger().warning(f"refused a lifecycle request: {one_line(error).partition(', at ')[0]}")
            response.success = False
            return response

    def on_configure(self, _: Any) -> Any:
        result = self._attempt(self.load, self._release)
        self.loaded = self.transition_error is None
        return result

    def on_activate(self, _: Any) -> Any:
        result = self._attempt(self.start, self.stop)
        self.active = self.transition_error is None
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
        with _PARAMETER_LOCK:
            self.loaded = False
        self.unload()
        if cuda_graph := sys.modules.get("cascade_fusion_ros.inference.cuda_graph"):
            cuda_graph.release(gc.collect)  # this waits while the other node captures a CUDA graph
        else:
            gc.collect()

    def _attempt(self, step: Callable[[], None], undo: Callable[[], None]) -> Any:
        """Run a transition's step, and keep its exception, which rclpy would swallow."""
        try:
            with _PARAMETER_LOCK:
                step()
        except Exception as error:
            self.transition_error = error
            if self._begun:
                self.get_logger().error(one_line(error) if isinstance(error, FusionError) else traceback.format_exc())
            if not isinstance(error, DeviceLostError):  # freeing a lost device's memory would abort the process
                undo()
            return TransitionCallbackReturn.FAILURE
        self.transition_error = None
        return TransitionCallbackReturn.SUCCESS

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {parameter.name: parameter.value for parameter in parameters if parameter.name in NODES[self._kind]}
        try:
            if changes:
                self._change(changes)
        except FusionError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _change(self, changes: Mapping[str, Any]) -> None:
        with _PARAMETER_LOCK:
            previous, settings = self.settings, self.settings.of_node(self._kind, changes)
            self.apply(settings)
            self.settings = settings
            try:
                self._send_to_peer(changes)
            except FusionError:
                self.apply(previous)
                self.settings = previous
                raise

    def _send_to_peer(self, names: Collection[str]) -> None:
        """Only values that differ are sent, so the peer sends nothing back."""
        if peer := self._peer:
            ours, theirs = self.settings.values(self._kind), peer.settings.values(peer._kind)
            differing = [name for name in _SHARED_PARAMETERS if name in names and ours[name] != theirs[name]]
            parameters = [Parameter(name, value=ours[name]) for name in differing]
            if parameters and not (result := peer.set_parameters_atomically(parameters)).successful:
                raise InputError(result.reason)
