import queue
import threading

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.nodes.worker import Worker
from cascade_fusion_ros.pipeline.monitor import Monitor


def test_slow_work_holds_no_offer_up_and_the_newest_comes_next():
    began, release, done, monitor = threading.Event(), threading.Event(), queue.Queue(), Monitor()

    def work(job):
        began.set()
        release.wait(30)
        done.put(job)

    worker = Worker(work, monitor)
    worker.offer([0])
    assert began.wait(30)
    for job in (1, 2, 3):
        worker.offer([job])
    assert done.empty()
    release.set()
    assert [done.get(timeout=30), done.get(timeout=30)] == [0, 3]
    worker.stop()
    assert monitor.drops() == {"busy": 2}


def test_a_programming_error_is_not_blamed_on_the_model(caplog):
    monitor, began = Monitor(), threading.Semaphore(0)

    def work(error):
        began.release()
        raise error

    worker = Worker(work, monitor)
    for error in (ModelError("NaN"), KeyError("oops"), KeyError("again")):
        worker.offer([error])
        assert began.acquire(timeout=30)
    worker.stop()
    assert monitor.drops() == {"internal_error": 2, "model_error": 1}
    assert caplog.text.count("Traceback") == 1
    assert "KeyError: 'oops'" in caplog.text
