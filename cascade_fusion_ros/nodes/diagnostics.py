"""Telling /diagnostics and the log what is wrong."""

import time
from collections.abc import Callable, Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.monitor import Fault, Level

_PERIOD_S = 1.0
_LOG_PERIOD_S = 5.0


class Reporter:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._state: set[tuple[str, Level]] = set()
        self._due = 0.0
        self._logged: dict[tuple[str, Level], float] = {}
        self._needs_all_clear = False

    def update(self, faults: list[Fault], values: Callable[[], Mapping[str, object]]) -> None:
        """Publish once a second, and at once when the set of faults changes."""
        now, state = time.monotonic(), {(fault.name, fault.level) for fault in faults}
        if state == self._state and now < self._due:
            return
        if now >= self._due:
            self._due = max(self._due + _PERIOD_S, now + _PERIOD_S / 2)
        self._state = state
        faults = sorted(faults, key=lambda fault: -fault.level)
        status = DiagnosticStatus(
            level=bytes([faults[0].level if faults else Level.OK]),
            name=self._node.get_fully_qualified_name().lstrip("/"),
            hardware_id=self._node.get_fully_qualified_name(),
            message=" | ".join(fault.message for fault in faults) or "ok",
        )
        figures = {"faults": ",".join(fault.name for fault in faults), **values()}
        status.values = [KeyValue(key=key, value=_text(value)) for key, value in figures.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
        self._log(faults, now)

    def _log(self, faults: list[Fault], now: float) -> None:
        logger = self._node.get_logger()
        if self._needs_all_clear and not faults:
            logger.info("recovered: no faults")
            self._needs_all_clear = False
        for fault in faults:
            if (
                fault.cause not in (Cause.STARTING, Cause.PAUSED, Cause.INACTIVE, Cause.REFUSED)
                and now - self._logged.get((fault.name, fault.level), -_LOG_PERIOD_S) >= _LOG_PERIOD_S
            ):
                self._logged[fault.name, fault.level], self._needs_all_clear = now, True
                # rclpy ties a severity to each calling line.
                if fault.level == Level.ERROR:
                    logger.error(fault.message)
                else:
                    logger.warning(fault.message)


def _text(value: object) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
