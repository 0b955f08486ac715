import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.inference.letterbox import non_max_suppression
from cascade_fusion_ros.networks.model_file import SHIPPED
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import camera_pose

from support import assert_same_boxes, cli, difference, narrow_rig, raw_counts, street, with_enhanced

# The operators that we use, each marked as supported in onnx-tensorrt's docs/operators.md.
TENSORRT = (
    "Abs Add And AveragePool Cast Ceil Clip Concat Constant ConstantOfShape Conv CumSum Div Equal Exp Expand Flatten "
    "Floor Gather Greater Identity LeakyRelu Less LessOrEqual Log Max MaxPool Min Mod Mul Neg Not Or Pad Pow Range "
    "Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape Resize Round Shape Sigmoid Slice Split Sqrt Squeeze Sub "
    "Tanh TopK Transpose Unsqueeze Where Xor"
)
# The place of the input that its parser takes only as a constant.
CONSTANT_INPUT = {"Slice": 3, "Squeeze": 1, "Unsqueeze": 1, "ReduceSum": 1, "CumSum": 1}


def opened(path):
    """A session, if the file keeps TensorRT's rules."""
    onnx.checker.check_model(str(path), full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert {node.op_type for node in graph.node} <= set(TENSORRT.split())
    constants = {x.name for x in graph.initializer} | {x.output[0] for x in graph.node if x.op_type == "Constant"}
    for node in (node for node in graph.node if node.op_type in CONSTANT_INPUT):
        assert set(node.input[CONSTANT_INPUT[node.op_type] :][:1]) <= constants, node.name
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
        result = with_enhanced(Pipeline(model=model, device="cpu"), visible, thermal)
        assert max(difference(fused[0], result.fused).max(), difference(enhanced[0], result.enhanced).max()) <= 1


def test_half_precision_leaves_counts_and_large_constants_in_float32(tmp_path, weights, day_pair):
    visible, thermal = (cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA) for image in day_pair)
    counts = thermal.astype(np.uint16) + 60001  # float16 has steps of 32 here
    options = ["--size", "160x120", "--weights", weights, "--set", "input_size=320"]
    assert cli("export", "--half", *options, "--output", tmp_path / "m.onnx") == 0
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m.onnx")).graph
    half = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    assert all((node.output[0] in half) != ("llenet" in node.name) for node in graph.node if node.op_type == "Conv")
    inputs = {"visible": visible[None], "thermal": counts[None, ..., None].astype(np.float32)}
    fused, _, candidates = opened(tmp_path / "m.onnx").run(None, inputs)
    result = Pipeline(weights, device="cpu", input_size=320).process(visible, counts)
    assert np.percentile(difference(fused[0], result.fused), 99.9) <= 2
    assert candidates.dtype == np.float32
    assert_same_boxes(non_max_suppression(candidates[0], {0: "person"}, (160, 120), 0.25, 0.45), result.detections)


def test_the_calibration_gives_the_horizon_and_which_way_is_up(tmp_path, weights, day_pair):
    turns = 3
    visible, thermal = (np.rot90(cv2.resize(image, (448, 336)), -turns).copy() for image in day_pair)
    size = visible.shape[1::-1]
    camera = {"size": size, "focal": (300, 300), "centre": (size[0] / 2, size[1] / 2)}
    pose = camera_pose(1.5)
    pose[:3, :3] = pose[:3, :3] @ cv2.Rodrigues(np.array([0, 0, -turns * np.pi / 2]))[0]
    geometry = {"visible": camera, "thermal": camera, "thermal_from_visible": np.eye(4).tolist()}
    Calibration.build(geometry | {"base_from_visible": pose.tolist()}).save(tmp_path / "rig.yaml")
    options = ["--calibration", tmp_path / "rig.yaml", "--thermal-bits", 8, "--set", "input_size=448"]
    assert cli("export", "--weights", weights, *options, "--output", tmp_path / "m.onnx") == 0
    rows = opened(tmp_path / "m.onnx").run(None, {"visible": visible[None], "thermal": thermal[None, ..., None]})[2]
    pipeline = Pipeline(weights, device="cpu", calibration=tmp_path / "rig.yaml", input_size=448)
    assert pipeline.rig.latest.view(size).quarter_turns == turns
    boxes = non_max_suppression(rows[0], {0: "person"}, size, 0.25, 0.45)
    assert_same_boxes(boxes, pipeline.process(visible, thermal).detections)


@pytest.mark.parametrize("input_size", [64, 320])
def test_the_candidates_have_the_documented_fixed_shape(tmp_path, weights, input_size):
    options = ["--size", "64x48", "--thermal-bits", 8, "--weights", weights, "--set", f"input_size={input_size}"]
    assert cli("export", *options, "--output", tmp_path / "m.onnx") == 0
    outputs = onnx.load(tmp_path / "m.onnx").graph.output
    shapes = [[axis.dim_value for axis in output.type.tensor_type.shape.dim] for output in outputs]
    assert shapes == [[1, 48, 64, 3], [1, 48, 64, 3], [1, 768, 6]]
    visible, thermal = street((64, 48))
    results = opened(tmp_path / "m.onnx").run(None, {"visible": visible[None], "thermal": thermal[None, ..., None]})
    assert [list(result.shape) for result in results] == shapes


def test_thermal_settings_in_a_parameter_file_reach_the_graph(tmp_path):
    (tmp_path / "p.yaml").write_text("fusion_node: {ros__parameters: {thermal: {crop_top: 2}}}")
    assert cli("export", "--params-file", tmp_path / "p.yaml", "--size", "64x48", "--output", tmp_path / "m.onnx") == 0
    assert opened(tmp_path / "m.onnx").get_inputs()[1].shape == [1, 50, 64, 1]


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "m.onnx"
    assert [cli("export", "--output", path, *options) == 0 for options in ([], [], ["--overwrite"])] == [1, 0, 1]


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
    assert_same_boxes(non_max_suppression(candidates[0], {0: "person"}, (640, 480), 0.25, 0.45), result.detections)
