"""The clock of one stream of stamped messages. It alone says whether a stamp is in order, late or starts a new epoch.

An epoch is a run of time without a jump back. A new one starts when a bag loops, a player seeks or a clock is set back,
and nothing that was learnt from earlier messages applies to it. A single stamp that goes back cannot tell such a jump
from a late message, so it counts as late until the following stamps confirm the jump. All times are in nanoseconds.
"""

import math
from collections import deque
from enum import Enum, auto
from itertools import pairwise
from statistics import median
from typing import NamedTuple

SECOND = 1_000_000_000
_MIN_JUMP_NS = SECOND // 4  # a stamp that goes back by less is always late
_STAMPS_CONFIRMING_JUMP = 3  # this many rising stamps in a row, all far behind, start a new epoch
_MAX_REPEAT_NS = SECOND // 2  # a message may come twice, but a working clock does not stand still for longer
_ROUNDING_NS = 1000  # of stamps that have been floats
_PERIOD_WINDOW = 16  # stamps


class Order(Enum):
    IN_ORDER = auto()
    REPEATED = auto()  # equal to the newest stamp
    LATE = auto()  # drop this message, and nothing else
    NEW_EPOCH = auto()  # forget the earlier messages


class Tick(NamedTuple):
    """The clock's verdict on one message."""

    order: Order
    time_ns: int  # the stamp, unless the stream's stamps stand still
    epoch: int

    @property
    def time_s(self) -> float:
        return self.time_ns / SECOND


class StreamClock:
    def __init__(self) -> None:
        self.epoch = 0
        self._times: deque[int] = deque(maxlen=_PERIOD_WINDOW)
        self._first_ns = 0  # of the epoch
        self._behind: list[int] = []  # the rising stamps that may be the start of a new epoch
        self._standing: tuple[int, int] | None = None  # the latest stamp, and when it first arrived

    @property
    def newest_ns(self) -> int | None:
        return self._times[-1] if self._times else None

    @property
    def period_ns(self) -> float:
        """The median time between messages, which a lost message or a jump does not change. Infinite until known."""
        steps = [after - before for before, after in pairwise(list(self._times)) if after > before]
        return median(steps) if steps else math.inf

    def tick(self, stamp_ns: int, arrival_ns: int | None = None) -> Tick:
        """Take the next message's stamp.

        Some drivers stamp every message alike. With `arrival_ns`, time then passes as their messages arrive.
        """
        time_ns = stamp_ns if arrival_ns is None else stamp_ns + self._standstill_ns(stamp_ns, arrival_ns)
        order = self._order_of(time_ns)
        if order is Order.NEW_EPOCH:
            self.epoch += 1
            self._first_ns = self._behind[0]
        elif not self._times:
            self._first_ns = time_ns
        if order in (Order.IN_ORDER, Order.NEW_EPOCH):
            self._times.append(time_ns)
            self._behind = []
        return Tick(order, time_ns, self.epoch)

    def _order_of(self, time_ns: int) -> Order:
        newest_ns = self.newest_ns
        if newest_ns is None or time_ns > newest_ns:
            return Order.IN_ORDER
        if time_ns == newest_ns:
            return Order.REPEATED
        if newest_ns - time_ns <= _MIN_JUMP_NS:
            return Order.LATE
        self._behind = [*(earlier for earlier in self._behind if earlier < time_ns), time_ns]
        # A recording that loops returns to its very first stamp, which needs no confirmation.
        looped = abs(time_ns - self._first_ns) <= _ROUNDING_NS and len(self._times) > _STAMPS_CONFIRMING_JUMP
        return Order.NEW_EPOCH if looped or len(self._behind) >= _STAMPS_CONFIRMING_JUMP else Order.LATE

    def _standstill_ns(self, stamp_ns: int, arrival_ns: int) -> int:
        """For how long the stamps have stood still. A stamp of zero was never set, so it is no repeat."""
        if self._standing is None or self._standing[0] != stamp_ns:
            self._standing = stamp_ns, arrival_ns
        return max(0, arrival_ns - self._standing[1] - (_MAX_REPEAT_NS if stamp_ns else 0))
