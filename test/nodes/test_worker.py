import queue
import threading
from types import SimpleNamespace

import pytest

from cascade_fusion_ros.base.errors import DeviceLostError, ModelError
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.nodes.worker import Slot, Worker


def test_a_busy_worker_blocks_nobody_and_takes_the_newest_item_next():
    began, release, done, slot = threading.Event(), threading.Event(), queue.Queue(), Slot(Monitor())

    def work(job):
        began.set()
        release.wait(30)
        done.put(job)

    worker = Worker(slot, work)
    slot.put([0])
    assert began.wait(30)
    for job in (1, 2, 3):
        slot.put([job])
    assert done.empty()
    release.set()
    assert [done.get(timeout=30), done.get(timeout=30)] == [0, 3]
    worker.stop()
    assert slot.monitor.drops() == {"busy": 2}


def test_an_item_replaces_only_those_with_its_key():
    slot = Slot(Monitor(), key=lambda name: name.startswith("held"))
    slot.set_open(True)
    for items in (["pair 1"], ["held 2"], ["held 3"], ["pair 4", "held 5"], ["held 6"]):
        slot.put(items)
    assert ([slot.take(), slot.take()], slot.monitor.drops()) == (["pair 4", "held 6"], {"busy": 4})


@pytest.mark.parametrize(
    ("work_s", "age_s", "expected"),
    [(150, 80, "next"), (150, 20, "waiting"), (90, 80, "waiting"), (150, 500, "waiting")],
)
def test_a_taker_that_cannot_keep_up_waits_for_an_item_that_is_nearly_due(monkeypatch, work_s, age_s, expected):
    clock, slot = SimpleNamespace(now=0), Slot(Monitor())
    monkeypatch.setattr("cascade_fusion_ros.nodes.worker.time", SimpleNamespace(monotonic=lambda: clock.now))
    slot.set_open(True)
    for clock.now in (0, 100):
        slot.put(["waiting"])
    clock.now += age_s
    (camera := threading.Timer(0.5, slot.put, [["next"]])).start()
    assert slot.take(work_s) == expected
    camera.cancel()


def test_a_programming_error_is_not_blamed_on_the_model(caplog):
    slot, began = Slot(Monitor()), threading.Semaphore(0)

    def work(error):
        began.release()
        raise error

    worker = Worker(slot, work)
    for error in (ModelError("NaN"), KeyError("oops"), KeyError("again")):
        slot.put([error])
        assert began.acquire(timeout=30)
    worker.stop()
    assert slot.monitor.drops() == {"internal_error": 2, "model_error": 1}
    assert caplog.text.count("Traceback") == 1
    assert "KeyError: 'oops'" in caplog.text


def test_a_lost_device_ends_the_work_and_is_raised_to_the_node():
    slot, began = Slot(Monitor()), threading.Event()

    def work(_):
        began.set()
        raise DeviceLostError("CUDA error 700")

    worker = Worker(slot, work)
    slot.put([1])
    assert began.wait(30)
    worker.stop()
    with pytest.raises(DeviceLostError):
        worker.check()
