import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.inference.letterbox import suppress
from cascade_fusion_ros.networks.model_file import SHIPPED

from support import assert_same_boxes, cli, difference, narrow_rig, raw_counts, street

# The operators that we use, each marked as supported in onnx-tensorrt's docs/operators.md.
TENSORRT = {
    *(
        "Abs",
        "Add",
        "And",
        "AveragePool",
        "Cast",
        "Clip",
        "Concat",
        "Constant",
        "ConstantOfShape",
        "Conv",
        "Div",
        "Equal",
    ),
    *(
        "Exp",
        "Expand",
        "Flatten",
        "Gather",
        "Greater",
        "Floor",
        "Or",
        "CumSum",
        "Pow",
        "LessOrEqual",
        "Ceil",
        "Identity",
        "LeakyRelu",
        "Less",
        "Log",
        "Max",
    ),
    *(
        "MaxPool",
        "Min",
        "Mod",
        "Mul",
        "Neg",
        "Not",
        "Pad",
        "Range",
        "Reciprocal",
        "ReduceMax",
        "ReduceMean",
        "ReduceSum",
    ),
    *("Relu", "Reshape", "Resize", "Round", "Shape", "Sigmoid", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tanh"),
    *("TopK", "Transpose", "Unsqueeze", "Where", "Xor"),
}


def opened(path):
    """A session, if the file keeps TensorRT's rules."""
    onnx.checker.check_model(str(path), full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert {node.op_type for node in graph.node} <= TENSORRT
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    assert onnx.TensorProto.UINT16 not in types.values()
    for node in graph.node:
        if onnx.TensorProto.UINT8 in map(types.get, (*node.input, *node.output)):
            assert node.op_type == "Cast"
            assert {*node.input, *node.output} & {x.name for x in (*graph.input, *graph.output)}
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("model", SHIPPED)
@pytest.mark.parametrize("options", [[], ["--size", "133x81"]])
def test_a_cascade_matches_the_pipeline(model, options, tmp_path):
    assert cli("export", "--model", model, "--output", tmp_path / "m.onnx", *options) == 0
    session = opened(tmp_path / "m.onnx")
    for size in [(133, 81)] if options else [(133, 81), (60, 125)]:
        visible, thermal = street(size)
        fused, enhanced = session.run(None, {"visible": visible[None], "thermal": thermal[None, ..., None]})
        result = Pipeline(model=model, device="cpu").fuse(visible, thermal, enhanced=True)
        assert max(difference(fused[0], result.fused).max(), difference(enhanced[0], result.enhanced).max()) <= 1


def test_a_cascade_is_exported_without_pytorch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from cascade_fusion_ros.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "export", "--output", tmp_path / "m.onnx"], check=True)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 13


@pytest.mark.parametrize("raw", [True, False])
def test_the_whole_frame_matches_the_pipeline(tmp_path, weights, day_pair, raw):
    visible, thermal, options, settings = *day_pair, ["--thermal-bits", 8], {}
    if raw:
        rig = narrow_rig((640, 480), (320, 256))
        rig.save(tmp_path / "rig.yaml")
        thermal = raw_counts(cv2.resize(thermal[48:432, 58:570], (320, 256)))
        thermal = np.pad(thermal, ((0, 2), (0, 0)))
        options = ["--calibration", tmp_path / "rig.yaml", "--set", "thermal.crop_bottom=2"]
        settings = {"calibration": rig, "thermal": {"crop_bottom": 2}}
    assert cli("export", "--weights", weights, "--output", tmp_path / "m.onnx", *options) == 0
    inputs = {"visible": visible[None], "thermal": thermal[None, ..., None].astype(np.float32 if raw else np.uint8)}
    fused, _, candidates = opened(tmp_path / "m.onnx").run(None, inputs)
    result = Pipeline(weights, device="cpu", **settings).process(visible, thermal)
    assert np.percentile(difference(fused[0], result.fused), 99.99) <= 2
    assert_same_boxes(suppress(candidates[0], {0: "person"}, (640, 480), 0.25, 0.45), result.detections)
