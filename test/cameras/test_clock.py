import pytest

from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock

LETTERS = {Order.IN_ORDER: ".", Order.REPEATED: "r", Order.LATE: "L", Order.NEW_EPOCH: "N"}


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([5, 6, 6, 7], "..r."),
        ([0, 2, 6, 4, 8], "...L."),  # swapped at 0.5 Hz
        ([6, 5, 7], ".L."),
        ([50, 51, 52, 53, 9, 54], "....L."),
        ([50, 51, 52, 53, 50.5, 51.5, 54], "....LL."),
        ([50, 51, 52, 53, 9, 10, 11, 12], "....LLN."),  # a seek
        ([50, 51, 52, 53, 50, 51], "....N."),  # a loop
        ([1, 1.2, 1.01, 1.02, 1.03, 1.04], "..LLLL"),  # a short backlog
        ([5, 6, 900, 7, 8, 9, 10], "...LLN."),  # one wild stamp
        ([5, 6, 0, 0, 0, 0, 7], "..LLLL."),
    ],
)
def test_a_stamp_is_late_until_later_ones_confirm_a_jump(stamps, expected):
    clock = StreamClock()
    assert "".join(LETTERS[clock.tick(round(stamp * SECOND)).order] for stamp in stamps) == expected
    assert clock.epoch == expected.count("N")


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([5, 6, 7, 8], [5, 6, 7, 8]),
        ([5, 5, 6, 7], [5, 5, 6, 7]),
        ([5, 5, 5, 5], [5, 5, 5.3, 5.7]),
        ([0, 0, 0, 0], [0, 0.4, 0.8, 1.2]),
    ],
)
def test_time_passes_by_arrival_where_the_stamps_stand_still(stamps, times):
    clock = StreamClock()
    ticks = [clock.tick(stamp * SECOND, index * 4 * SECOND // 10) for index, stamp in enumerate(stamps)]
    assert [tick.time_s for tick in ticks] == pytest.approx(times)


def test_the_period_ignores_gaps_and_jumps():
    clock = StreamClock()
    for stamp in (10, 11, 12, 13, 40, 41, 10, 11, 12):
        clock.tick(stamp * SECOND)
    assert clock.period_ns == SECOND
