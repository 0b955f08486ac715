"""Pruning and distillation, and the pruned adapter's file, ONNX graph and fine-tuning."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import torch

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.networks.adapter_file import KeptChannels, load_adapter
from cascade_fusion_ros.networks.cascades import to_module
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint, read_checkpoint
from cascade_fusion_ros.networks.yolov5_graph import IMAGE_INPUT, THERMAL_INPUT, decode, write_graph
from cascade_fusion_ros.tools.training.adapter import NightObjective
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.crops import IGNORED
from cascade_fusion_ros.tools.training.distillation import answer_loss, corrected_by_labels, feature_loss
from cascade_fusion_ros.tools.training.pruning import ChannelGroups

RGB, THERMAL = torch.rand(1, 4, 64, 96, generator=torch.Generator().manual_seed(0)).split(3, dim=1)


@pytest.fixture(scope="module")
def stock(weights):
    return load_checkpoint(weights)


def pruned_objective(stock, start, cost):
    """The objective after its pruning period, with random importances."""
    config = load_config("night-fast", {"pruning.cost": cost})
    objective = NightObjective(stock, start, None, to_module(load_model("drive")), config)
    objective.network.pruner.importance.uniform_(generator=torch.Generator().manual_seed(0))
    objective.network.pruner.after_step(1, 1)
    return objective, objective.to_file(config)


@pytest.fixture(scope="module")
def pruned(stock):
    return pruned_objective(stock, load_adapter("night"), 0.53)


def cost(network):
    groups = ChannelGroups(network)
    return groups.cost(groups.sizes)


def test_cutting_out_the_gated_channels_changes_no_answer_also_when_pruned_again(stock, pruned):
    night = TwoStream(stock, load_adapter("night"))
    night.keep_classes([0])
    for target, (objective, adapter) in {0.53: pruned, 0.3: pruned_objective(stock, pruned[1], 0.3)}.items():
        network = TwoStream(stock, adapter)
        assert network.names == ["person"]
        assert target - 0.04 < cost(network) / cost(night) <= target
        assert any(getattr(module, "removed", False) for module in network.modules())
        assert torch.allclose(network(RGB, THERMAL), objective.network(RGB, THERMAL), atol=1e-3)


def test_the_cost_counts_the_operations_that_pytorch_runs(stock, pruned):
    network, operations = TwoStream(stock, pruned[1]), []
    for conv in (module for module in network.modules() if isinstance(module, torch.nn.Conv2d)):
        conv.register_forward_hook(
            lambda conv, _, output: operations.append(output.numel() * (conv.weight[0].numel() + 30))
        )
    network(RGB, THERMAL)
    assert cost(network) == pytest.approx(sum(operations) / THERMAL.numel())


def test_the_stored_file_gives_the_same_rows_in_pytorch_and_onnx_runtime(stock, pruned, weights, tmp_path):
    pruned[1].save(tmp_path / "pruned.safetensors")
    adapter, layout = load_adapter(tmp_path / "pruned.safetensors"), read_checkpoint(weights)
    graph = write_graph(layout, adapter, [0])
    assert any(node.op_type == "Relu" for node in graph.graph.node)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    rows = decode(session.run(None, {IMAGE_INPUT: RGB.numpy(), THERMAL_INPUT: THERMAL.numpy()}), layout, 0)
    assert rows == pytest.approx(TwoStream(stock, adapter)(RGB, THERMAL)[0].numpy(), abs=1e-2)
    assert rows == pytest.approx(TwoStream(stock, pruned[1])(RGB, THERMAL)[0].numpy(), abs=0.05, rel=0.05)


@pytest.mark.parametrize("outputs", [[0, 16], [-1, 3], [3, 3]])
def test_channels_that_the_stock_weights_lack_are_refused(stock, pruned, outputs):
    channels = pruned[1].pruning.channels | {"visible.0.conv": KeptChannels(np.array(outputs), np.arange(3))}
    with pytest.raises(ModelError, match=r"keeps channels that visible\.0\.conv\.weight does not have"):
        TwoStream(
            stock, dataclasses.replace(pruned[1], pruning=dataclasses.replace(pruned[1].pruning, channels=channels))
        )


def test_a_pruned_file_without_its_channels_is_refused(tmp_path):
    metadata = {"format_version": "2", "architecture": "night", "stock_sha256": "0"}
    safetensors.numpy.save_file({"mix.bias": np.zeros(1, np.float16)}, tmp_path / "file", metadata)
    with pytest.raises(ModelError, match=r"lacks .kept\.mix\.outputs"):
        load_adapter(tmp_path / "file")


def test_the_answer_loss_pulls_scores_and_boxes_towards_the_teacher():
    teacher = torch.tensor([[[50.0, 50, 20, 40, 0.9, 0.9], [150, 50, 20, 40, 0.01, 0.9]]])
    rows = torch.tensor([[[55.0, 50, 20, 40, 0.5, 0.9], [150, 50, 20, 40, 0.5, 0.9]]], requires_grad=True)
    answer_loss(rows, teacher).backward()
    assert rows.grad[0, 0, 4] < 0 < min(rows.grad[0, 1, 4], rows.grad[0, 0, 0])
    assert answer_loss(teacher, teacher).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("score", "resisted"), [(0.9, [False, True, True]), (0.1, [True, False, True])])
def test_the_teacher_resists_only_changes_that_the_labels_do_not_ask_for(score, resisted):
    """The rows lie on a labelled person, on the background and in an ignored region."""
    boxes = torch.tensor([[[40.0, 30, 60, 70, 0, 1], [200, 0, 300, 100, IGNORED, 1]]])
    teacher, rows = (torch.tensor([[[x, 50, 20, 40, s, 0.9] for x in (50.0, 150, 250)]]) for s in (0.5, score))
    answer_loss(rows.requires_grad_(), corrected_by_labels(teacher, rows, boxes)).backward()
    assert (rows.grad[0, :, 4].abs() > 1e-4).tolist() == resisted


def test_the_feature_loss_is_the_variance_that_the_student_cannot_explain():
    teacher = torch.randn(8, 4, 32, 32, generator=torch.Generator().manual_seed(0))
    assert feature_loss([3 * teacher.flip(1) + 1], [teacher]).item() == pytest.approx(0, abs=1e-3)
    assert feature_loss([teacher[:, :1]], [teacher]).item() == pytest.approx(0.75, abs=0.02)
