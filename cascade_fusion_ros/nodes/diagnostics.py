"""Reporting a node's faults on /diagnostics and in the log."""

import time
from collections.abc import Callable, Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.monitor import Fault, Level

_PUBLISH_PERIOD_S = 1.0
_LOG_PERIOD_S = 5.0  # for each fault
_NOT_LOGGED = (Cause.STARTING, Cause.PAUSED, Cause.INACTIVE, Cause.REFUSED)  # expected, or logged elsewhere


class DiagnosticsReporter:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._state: set[tuple[str, Level]] = set()
        self._next_publication = 0.0
        self._last_logged: dict[tuple[str, Level], float] = {}
        self._fault_was_logged = False

    def update(self, faults: list[Fault], values: Callable[[], Mapping[str, object]]) -> None:
        """Publish once a second, and at once when the set of faults changes."""
        now, state = time.monotonic(), {(fault.name, fault.level) for fault in faults}
        if state == self._state and now < self._next_publication:
            return
        if now >= self._next_publication:
            self._next_publication = max(self._next_publication + _PUBLISH_PERIOD_S, now + _PUBLISH_PERIOD_S / 2)
        self._state = state
        faults = sorted(faults, key=lambda fault: -fault.level)
        status = DiagnosticStatus(
            level=bytes([faults[0].level if faults else Level.OK]),
            name=self._node.get_fully_qualified_name().lstrip("/"),
            hardware_id=self._node.get_fully_qualified_name(),
            message=" | ".join(fault.message for fault in faults) or "ok",
        )
        key_values = {"faults": ",".join(fault.name for fault in faults), **values()}
        status.values = [KeyValue(key=key, value=_text(value)) for key, value in key_values.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
        self._log(faults, now)

    def _log(self, faults: list[Fault], now: float) -> None:
        logger = self._node.get_logger()
        if self._fault_was_logged and not faults:
            logger.info("recovered: no faults")
            self._fault_was_logged = False
        for fault in faults:
            key = fault.name, fault.level
            if fault.cause in _NOT_LOGGED or now - self._last_logged.get(key, -_LOG_PERIOD_S) < _LOG_PERIOD_S:
                continue
            self._last_logged[key], self._fault_was_logged = now, True
            # rclpy allows only one severity for each calling line.
            if fault.level == Level.ERROR:
                logger.error(fault.message)
            else:
                logger.warning(fault.message)


def _text(value: object) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
