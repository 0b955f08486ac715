import pytest

from cascade_fusion_ros.cameras.frames import SECOND, Header
from cascade_fusion_ros.cameras.stamp_clock import StampClock


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([5, 6, 7, 8], [5, 6, 7, 8]),
        ([5, 5, 6, 7], [5, 5, 6, 7]),
        ([5, 5, 5, 5], [5, 5, 5.3, 5.7]),
        ([0, 0, 0, 0], [0, 0.4, 0.8, 1.2]),
    ],
)
def test_time_passes_whatever_the_stamps_say(stamps, times):
    clock = StampClock()
    headers = [Header(stamp * SECOND, "camera", index * 4 * SECOND // 10) for index, stamp in enumerate(stamps)]
    assert [clock.time_s(header) for header in headers] == pytest.approx(times)
