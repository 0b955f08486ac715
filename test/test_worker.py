import threading

import pytest

from cascade_fusion_ros.monitor import Monitor
from cascade_fusion_ros.nodes.worker import Worker


def test_a_head_start_lasts_until_the_work_is_done():
    done = []
    worker = Worker(done.append, Monitor(), head_start_s=60)
    for job in range(50):
        worker.offer([job])
        assert done[-1] == job
    worker.stop()


@pytest.mark.parametrize("head_start_s", [0, 0.01])
def test_slow_work_holds_no_offer_up_and_the_newest_comes_next(head_start_s):
    began, release, finished = threading.Event(), threading.Event(), threading.Event()
    done, monitor = [], Monitor()

    def work(job):
        began.set()
        release.wait(30)
        done.append(job)
        if job == 3:
            finished.set()

    worker = Worker(work, monitor, head_start_s)
    worker.offer([0])
    assert began.wait(30)
    for job in (1, 2, 3):
        worker.offer([job])
    assert done == []
    release.set()
    assert finished.wait(30)
    worker.stop()
    assert (done, monitor.drops()) == ([0, 3], {"busy": 2})
