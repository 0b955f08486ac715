"""The runner of CUDA modules on PyTorch's CPU, with graphs that keep the rules of PyTorch 2.5's."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cascade_fusion_ros import Pipeline, ThermalSettings
from cascade_fusion_ros.base.errors import DeviceLostError, ModelError
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper
from cascade_fusion_ros.inference import detector, devices, torch_runner
from cascade_fusion_ros.inference.cpu import CpuEngine
from cascade_fusion_ros.inference.cuda import TorchEngine
from cascade_fusion_ros.inference.cuda_graph import CudaGraph
from cascade_fusion_ros.inference.engine import FusionInput
from cascade_fusion_ros.inference.transfer import ConstantArray, InputBuffer
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.pipeline import fusion
from cascade_fusion_ros.rig.registration import Warp

from support import difference, narrow_rig, raw_counts, street


@pytest.fixture
def graphs(monkeypatch):
    """A capture sets a flag for the whole process. No replay works while it is set, and a failure leaves it set."""
    state = SimpleNamespace(capturing=False, captures=0, replays=0, alive=weakref.WeakSet(), spoil=lambda x: x)

    class Graph:
        def replay(self):
            if state.capturing:
                raise RuntimeError("Offset increment outside graph capture encountered unexpectedly")
            state.replays += 1
            for target, result in zip(self.owner._results, self.owner._work(), strict=True):
                target.copy_(state.spoil(result))

    @contextmanager
    def capture(graph, **_):
        state.capturing, state.captures = True, state.captures + 1
        state.alive.add(graph)
        yield
        state.capturing = False

    class Owned(CudaGraph):
        def __init__(self, work):
            super().__init__(work)
            self._graph.owner = weakref.proxy(self)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    monkeypatch.setattr("gc.collect", lambda: None)  # it takes longer than all the rest
    monkeypatch.setattr(torch_runner, "CudaGraph", Owned)
    monkeypatch.setattr(CudaGraph, "failure", None)
    return state


class Scores(torch_runner.TorchRunner):
    """An empty road's scores, a thousandth of the image."""

    def __init__(self, hook=lambda: None, compiled=False):
        super().__init__("cpu", compiled=compiled)
        self.hook = hook

    def run(self, side=4):
        runner = self

        class Module(torch.nn.Module):
            def forward(self, image):
                runner.hook()
                return image / 1000, image.sum()

        return self._run(None, Module, [np.ones((side, side), np.uint8)]).on_host[0].mean()


RIGHT = pytest.approx(0.001)


@pytest.mark.parametrize("thermal_size", [(48, 32), (192, 128)])
def test_only_sizes_choose_fusions_graph(graphs, thermal_size):
    size, model = (96, 64), load_model("drive")
    engine, cpu = TorchEngine(model, "cpu"), CpuEngine(model, 1)
    visible, thermal = street(size)[0], street(thermal_size)[1]
    counts, plain, rig = raw_counts(thermal), Warp(None, thermal_size, size), narrow_rig(size, thermal_size)

    def job(visible=visible, thermal=thermal, white=255, warp=plain, shift=(0, 0), **settings):
        window = ToneMapper(ThermalSettings(**settings)).window(thermal, 0)
        return FusionInput(visible, thermal, white, window, warp, shift)

    jobs = [
        job(),
        job(thermal=counts),
        job(thermal=counts / 100),
        job(thermal=counts.astype(np.int32) - 29000),
        job(visible=visible.astype(np.uint16) * 257, white=65535),
        job(visible=visible[::-1]),
        job(visible=0 * visible),
        job()._replace(thermal=0 * counts),
        job(shift=(1.5, -2)),
        job(warp=Warp(rig, thermal_size, size)),
        job(warp=Warp(rig, thermal_size, size), shift=(1, 1)),
        job(warp=Warp(None, thermal_size, size)),
        job(thermal=counts, black_hot=True),
        job(thermal=counts, window_low=28000, window_high=29000),
    ]
    results = [engine.run(each) for each in jobs]
    assert (graphs.captures, graphs.replays) == (1, 1 + len(jobs))
    assert (engine.description, engine.problem) == ("cpu (PyTorch, float16, CUDA graph)", None)
    for each, (fused, images) in zip(jobs, results, strict=True):  # later frames have left the results alone
        expected, theirs = cpu.run(each)
        assert difference(theirs.thermal, images.thermal.numpy()).max() <= 1
        assert difference(expected, fused).mean() < 0.5
        assert np.array_equal(fused, images.fused)
        assert images.coverage is each.warp.coverage


def test_a_warm_pipeline_captures_nothing_more(graphs, weights, monkeypatch):
    for module in (fusion, detector):
        monkeypatch.setattr(module, "choose_device", lambda _: "cpu:0")
    pipeline = Pipeline(weights, calibration=narrow_rig((96, 64), (80, 64)), input_size=96)
    pipeline.warm_up()
    before, visible, counts = graphs.captures, street((96, 64))[0], raw_counts(street((80, 64))[1])
    deep = visible.astype(np.uint16) * 257
    pairs = [(visible, None), (visible, counts), (None, counts), (visible, 0 * counts), (deep, counts / 100)]
    results = [pipeline.process(*pair) for pair in pairs]
    changed = pipeline.parameters.changed({"thermal.black_hot": True, "classes": ["car"], "horizon": 0.4})
    pipeline.fusion.change(changed.fusion)
    pipeline.perception.change(changed.detector)
    results.append(pipeline.process(visible, counts))
    assert all(result.fused is not None for result in results)
    assert graphs.captures == before > 1
    assert pipeline.fusion.problem is pipeline.perception.problem is None


def test_a_constant_input_is_uploaded_only_when_it_is_another_array():
    target, first, second = InputBuffer((2,), torch.device("cpu")), np.ones(2), np.full(2, 2)
    target.load(ConstantArray(first))
    target.tensor += 10
    for value, expected in [
        (ConstantArray(first), 11),
        (ConstantArray(second), 2),
        (first, 1),
        (ConstantArray(second), 2),
    ]:
        target.load(value)
        assert target.tensor.tolist() == [expected] * 2


def test_no_module_replays_while_another_captures(graphs):
    inside = threading.Event()

    def linger():
        if graphs.capturing:
            inside.set()
            time.sleep(0.05)

    first, second = Scores(), Scores(linger)
    first.run()
    with ThreadPoolExecutor(1) as pool:
        capturing = pool.submit(second.run)
        assert inside.wait(10)
        assert (first.run(), capturing.result()) == (RIGHT, RIGHT)
    assert first.problem is second.problem is None


def test_a_failed_capture_makes_all_stages_eager(graphs):
    def refuse():
        if graphs.capturing and not CudaGraph.failure:
            raise RuntimeError("operation not permitted when stream is capturing")

    first, second = Scores(), Scores(refuse)
    assert [first.run(), second.run(), first.run(), first.run(5), Scores().run()] == [RIGHT] * 5
    assert graphs.captures == 2
    for runner in (first, second):
        assert "all stages run eagerly" in runner.problem
        assert "not permitted" in runner.problem
        assert runner.description.endswith("eager)")


@pytest.mark.parametrize("spoil", [torch.zeros_like, lambda x: x * np.nan, lambda x: x + 0.05])
def test_a_graph_that_gives_zeros_or_nan_or_differs_is_refused(graphs, spoil):
    graphs.spoil, runner = spoil, Scores()
    assert [runner.run(), runner.run(), runner.run(5)] == [RIGHT] * 3
    assert runner.problem.startswith("the CUDA graph failed")
    assert (graphs.captures, len(graphs.alive)) == (1, 0)


def test_a_failed_compile_is_remembered(graphs, monkeypatch):
    attempts = []

    def fail(*_, **__):
        attempts.append(1)
        raise ImportError("no Triton")

    monkeypatch.setattr(torch, "compile", fail)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")
    runner = Scores(compiled=True)
    assert [runner.run(), runner.run(5)] == [RIGHT] * 2
    assert (len(attempts), graphs.captures) == (1, 2)
    assert "no Triton" in runner.problem
    assert runner.description == "cpu (PyTorch, float16, CUDA graph)"


def test_the_least_recently_used_graph_is_freed(graphs):
    runner = Scores()
    for side in (1, 2, 1, 3, 4, 5, 1, 2):
        runner.run(side)
    assert (graphs.captures, len(graphs.alive)) == (6, 4)


@pytest.mark.parametrize(
    ("error", "cause"), [(torch.cuda.OutOfMemoryError(), "out of memory"), (RuntimeError("cuDNN"), "cannot run.*cuDNN")]
)
def test_a_transient_error_loses_one_frame(graphs, error, cause):
    errors = []

    def fail():
        if errors:
            raise errors.pop()

    runner = Scores(fail)
    for _ in range(2):  # before the graph is there, and after
        errors.append(error)
        with pytest.raises(ModelError, match=cause) as raised:
            runner.run()
        assert not isinstance(raised.value, DeviceLostError)
        assert (runner.run(), runner.problem) == (RIGHT, None)


def test_nan_loses_one_frame_and_is_not_held_against_the_graph(graphs):
    engine = TorchEngine(load_model("drive"), "cpu")
    visible, thermal = street((48, 32))
    window = ToneMapper(ThermalSettings()).window(thermal, 0)
    job = FusionInput(visible, thermal, 255, window, Warp(None, (48, 32), (48, 32)))
    for _ in range(2):
        spoilt = engine._cascade.ixnet.head.register_forward_hook(lambda _, __, result: result * np.nan)
        with spoilt, pytest.raises(ModelError, match="NaN"):
            engine.run(job)
        assert (engine.run(job)[0].shape, engine.problem) == (visible.shape, None)


@pytest.fixture
def gpus(monkeypatch):
    """The error of each GPU, or None for one that works."""
    errors = []

    def touch(device):
        if error := errors[torch.device(device).index]:
            raise RuntimeError(f"CUDA error: {error}\nCUDA kernel errors might be asynchronously reported")
        return torch.ones(1, 1, 1, 1)

    cuda = SimpleNamespace(
        device_count=lambda: len(errors), current_stream=lambda x: SimpleNamespace(synchronize=lambda: touch(x))
    )
    build = SimpleNamespace(__version__="2.13", float16=None, cuda=cuda, nn=torch.nn)
    build.ones = lambda *_, device, **__: touch(device)
    monkeypatch.setattr(devices, "_cuda_torch", lambda: build)
    monkeypatch.setattr(devices, "_gpu_fault", devices._gpu_fault.__wrapped__)
    return errors


def test_auto_passes_over_a_gpu_without_kernels_and_says_why(gpus, caplog):
    gpus.append("no kernel image is available")
    assert devices.choose_device("auto") == "cpu"
    assert "cuda:0: CUDA error: no kernel image is available; install" in devices.cuda_fallback_reason("auto")
    assert devices.cuda_fallback_reason("auto") in caplog.text
    assert devices.cuda_fallback_reason("cpu") is None
    with pytest.raises(ModelError, match="no kernel image"):
        devices.choose_device("cuda")
    gpus.append(None)
    assert (devices.choose_device("auto"), devices.cuda_fallback_reason("auto")) == ("cuda:1", None)
    with pytest.raises(ModelError, match="finds 2 CUDA devices"):
        devices.choose_device("cuda:2")


@pytest.mark.parametrize("error", [ImportError("libcusparseLt.so.0: cannot open"), OSError("libcudnn.so.9")])
def test_auto_takes_the_cpu_beside_a_pytorch_that_cannot_be_imported(monkeypatch, error):
    def fail():
        raise error

    monkeypatch.setattr(devices, "_cuda_torch", fail)
    monkeypatch.setattr(devices, "_import_fault", devices._import_fault.__wrapped__)
    assert devices.choose_device("auto") == "cpu"
    assert f"PyTorch cannot be imported: {error}" in devices.cuda_fallback_reason("auto")
    with pytest.raises(ModelError, match=str(error)):
        devices.choose_device("cuda")


def test_auto_takes_the_cpu_beside_a_pytorch_that_needs_another_numpy(gpus, monkeypatch):
    def fail(_):
        raise RuntimeError("Numpy is not available")

    gpus.append(None)
    monkeypatch.setattr(torch.Tensor, "numpy", fail)
    assert devices.choose_device("auto") == "cpu"
    assert "Numpy is not available" in devices.cuda_fallback_reason("auto")


def session(*providers):
    def run(*_):
        raise RuntimeError("CUDA failure 700")

    options = {"CUDAExecutionProvider": {"device_id": "0"}}
    return SimpleNamespace(get_providers=lambda: providers, get_provider_options=lambda: options, run=run)


def test_an_error_that_stays_ends_the_process(gpus, graphs, monkeypatch):
    def fail():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    gpus.append("an illegal memory access was encountered")
    monkeypatch.setattr(torch_runner, "check_device", lambda _: devices.check_device("cuda:0"))
    for run in (Scores(fail).run, lambda: devices.run_session(session("CUDAExecutionProvider"))):
        with pytest.raises(DeviceLostError, match=r"started again.*illegal memory access"):
            run()


def test_onnx_runtime_is_reported_where_it_really_runs():
    on_cuda, on_cpu = session("CUDAExecutionProvider", "CPUExecutionProvider"), session("CPUExecutionProvider")
    assert devices.session_status(on_cuda, "cuda:0") == ("cuda:0 (ONNX Runtime)", None)
    assert devices.session_status(on_cpu, "cpu") == ("cpu (ONNX Runtime)", None)
    description, problem = devices.session_status(on_cpu, "cuda:0")
    assert description == "cpu (ONNX Runtime)"
    assert "cannot use cuda:0" in problem
