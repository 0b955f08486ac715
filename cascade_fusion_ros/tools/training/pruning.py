"""Structured channel pruning by first-order Taylor importance (Molchanov et al., 2019), during training.

Each channel has a gate between 0 and 1 that scales its filter. Its importance is the running mean of the absolute
gradient of the loss with respect to that gate. Channels that a residual connection adds together share one gate. As
training goes on, the block of channels with the least squared importance for its cost is chosen again and again, and
its gates fade to zero. Cost is counted in multiply-accumulate operations for each pixel of the input.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.networks.adapter_file import AdapterFile, KeptChannels, Pruning
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5 import C3, SPPF, Bottleneck, Concat, ConvBlock, Head, YoloV5
from cascade_fusion_ros.networks.yolov5_layout import MERGE_LAYER, class_channels
from cascade_fusion_ros.tools.training.config import PruningConfig

BLOCK_CHANNELS = 16  # ONNX Runtime pads channels to multiples of 8, or of 16 with AVX-512.
OUTPUT_COST = 30  # Writing and activating one value takes as long as this many multiply-accumulate operations.
IMPORTANCE_DECAY = 0.99  # for each training step
FADE_FRACTION = 0.04  # of the pruning period, over which a chosen channel's gate falls from 1 to 0
ACTIVATION_FADE_FRACTION = 0.15  # of the pruning period, over which the streams' SiLU turns into ReLU


@dataclass(frozen=True)
class _Convolution:
    """Channel groups are given by their numbers."""

    inputs: list[int]  # in the order in which they are concatenated
    output: int
    kernel_area: int
    stride: float  # of its output, in pixels of the network's input


class ChannelGroups:
    """Which convolutions write and read the same channels, found by following the network's connections."""

    def __init__(self, network: TwoStream) -> None:
        self.sizes: list[int] = []  # the number of channels in each group
        self.minimum_sizes: list[int] = []
        self.convolutions: dict[str, _Convolution] = {}
        self.residual_blocks: list[tuple[str, str]] = []  # their two convolutions; a whole block may be removed
        self._names = {module: name for name, module in network.named_modules()}
        self._strides: list[float] = []

        rgb, thermal = ([self._add_group(channels, channels, stride=1)] for channels in (3, 1))
        outputs: list[list[int]] = []
        for index, (layer, sources) in enumerate(zip(network.visible, network.sources, strict=True)):
            groups = self._follow(layer, [x for source in sources for x in outputs[source]] if outputs else rgb)
            if index == MERGE_LAYER:
                self._add_convolution(network.mix, groups + self._follow(network.thermal, thermal), groups[0])
            outputs.append(groups)

    def cost(self, sizes: list[int]) -> float:
        total = 0.0
        for conv in self.convolutions.values():
            if inputs := sum(sizes[group] for group in conv.inputs):
                total += sizes[conv.output] * (inputs * conv.kernel_area + OUTPUT_COST) / conv.stride**2
        return total

    def _add_group(self, size: int, minimum_size: int, stride: float) -> int:
        self.sizes.append(size)
        self.minimum_sizes.append(minimum_size)
        self._strides.append(stride)
        return len(self.sizes) - 1

    def _add_convolution(self, conv: nn.Module, inputs: list[int], output: int | None = None) -> list[int]:
        assert isinstance(conv, nn.Conv2d)
        # An upsampled input is concatenated with one that has the finer stride already.
        stride = min(self._strides[group] for group in inputs) * conv.stride[0]
        if output is None:
            output = self._add_group(conv.out_channels, BLOCK_CHANNELS, stride)
        self.convolutions[self._names[conv]] = _Convolution(inputs, output, int(np.prod(conv.kernel_size)), stride)
        return [output]

    def _follow(self, module: nn.Module, inputs: list[int]) -> list[int]:
        """Record the module's convolutions, and return the groups of its output."""
        match module:
            case ConvBlock():
                return self._add_convolution(module.conv, inputs)
            case Bottleneck() if module.removed:
                return inputs
            case Bottleneck() if module.residual:
                hidden = self._follow(module.reduce, inputs)
                self.minimum_sizes[hidden[0]] = 0
                self.residual_blocks.append((self._names[module.reduce.conv], self._names[module.expand.conv]))
                return self._add_convolution(module.expand.conv, hidden, inputs[0])
            case Bottleneck() | nn.Sequential():
                for part in module.children():
                    inputs = self._follow(part, inputs)
            case C3():
                branches = self._follow(module.deep, inputs) + self._follow(module.bypass, inputs)
                return self._follow(module.merge, branches)
            case SPPF():
                return self._follow(module.merge, 4 * self._follow(module.reduce, inputs))
            case Head():
                for conv, group in zip(module.convs, inputs, strict=True):
                    (output,) = self._add_convolution(conv, [group])
                    self.minimum_sizes[output] = self.sizes[output]
            case _:
                assert isinstance(module, Concat | nn.Upsample)
        return inputs


class FadingActivation(nn.Module):
    """A blend of SiLU and ReLU. A sudden change from one to the other would undo much of the pretraining."""

    silu_fraction: Tensor

    def __init__(self, silu_fraction: float) -> None:
        super().__init__()
        self.register_buffer("silu_fraction", torch.tensor(silu_fraction))

    def forward(self, values: Tensor) -> Tensor:
        if (fraction := float(self.silu_fraction)) > 0:
            return values.relu().lerp(nn.functional.silu(values), fraction)
        return values.relu_()


class Pruner(nn.Module):
    """Its buffers hold one value for each channel, group after group, so that a checkpoint stores its state."""

    gates: Tensor
    importance: Tensor
    kept: Tensor

    def __init__(
        self, groups: ChannelGroups, target_cost: float, duration: float, activation: FadingActivation
    ) -> None:
        super().__init__()
        self._groups, self._target_cost, self._duration = groups, target_cost, duration
        self.activation = activation
        channels = sum(groups.sizes)
        self.register_buffer("gates", torch.ones(channels))
        self.register_buffer("importance", torch.zeros(channels))
        self.register_buffer("kept", torch.ones(channels, dtype=torch.bool))

    def forward(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights with their gates applied. The backward pass then updates the importance."""
        all_gates = self.gates.clone().requires_grad_()
        all_gates.register_hook(self._record_gradient)
        gates, gated = all_gates.split(self._groups.sizes), dict(weights)
        for name, conv in self._groups.convolutions.items():
            gated[f"{name}.weight"] = weights[f"{name}.weight"] * gates[conv.output][:, None, None, None]
            gated[f"{name}.bias"] = weights[f"{name}.bias"] * gates[conv.output]
        for reduce, expand in self._groups.residual_blocks:
            # Otherwise a block with no channels left would still add its bias.
            hidden = gates[self._groups.convolutions[reduce].output]
            gated[f"{expand}.bias"] = gated[f"{expand}.bias"] * hidden.detach().max()
        return gated

    def _record_gradient(self, gradient: Tensor) -> None:
        self.importance.lerp_(gradient.abs(), 1 - IMPORTANCE_DECAY)

    def after_step(self, finished_steps: int, total_steps: int) -> None:
        """Prune as far as the schedule asks. The cost falls fastest at first (Zhu and Gupta, 2017)."""
        progress_per_step = 1 / (self._duration * total_steps)
        progress = finished_steps * progress_per_step
        self.activation.silu_fraction.clamp_(max=max(0, 1 - progress / ACTIVATION_FADE_FRACTION))
        remaining = 1 - np.clip((progress - FADE_FRACTION) / (1 - 2 * FADE_FRACTION), 0, 1)
        allowed = self._target_cost + (self._groups.cost(self._groups.sizes) - self._target_cost) * remaining**2
        while self._groups.cost(self._kept_sizes()) > allowed and self._remove_block():
            pass
        self.gates.sub_(~self.kept * progress_per_step / FADE_FRACTION).clamp_(min=0)

    def _kept_sizes(self) -> list[int]:
        return [int(kept.sum()) for kept in self.kept.split(self._groups.sizes)]

    def _remove_block(self) -> bool:
        """Return False if no group can lose any more channels."""
        groups, sizes = self._groups, self._kept_sizes()
        cost, candidates = groups.cost(sizes), []
        for group, importance in enumerate(self.importance.where(self.kept, torch.inf).split(groups.sizes)):
            smaller = [size - BLOCK_CHANNELS * (index == group) for index, size in enumerate(sizes)]
            if smaller[group] >= groups.minimum_sizes[group]:
                weakest = importance.topk(BLOCK_CHANNELS, largest=False)
                candidates.append(
                    (float(weakest.values.square().sum()) / (cost - groups.cost(smaller)), group, weakest.indices)
                )
        if candidates:
            _, group, channels = min(candidates)
            self.kept.split(groups.sizes)[group][channels] = False
        return bool(candidates)

    def without_pruned_channels(self, adapter: AdapterFile) -> AdapterFile:
        """Cut the chosen channels out of an adapter that has the shape of the network in training."""
        assert adapter.pruning is not None
        kept = [x.cpu().numpy() for x in self.kept.split(self._groups.sizes)]
        channels, differences = dict(adapter.pruning.channels), dict(adapter.differences)
        for name, conv in self._groups.convolutions.items():
            inputs = np.concatenate([kept[group] for group in conv.inputs])
            outputs = kept[conv.output] & inputs.any()
            channels[name] = KeptChannels(channels[name].outputs[outputs], channels[name].inputs[inputs])
            differences[f"{name}.weight"] = differences[f"{name}.weight"][np.ix_(outputs, inputs)]
            differences[f"{name}.bias"] = differences[f"{name}.bias"][outputs]
        return replace(adapter, differences=differences, pruning=replace(adapter.pruning, channels=channels))


def make_pruner(network: TwoStream, stock: YoloV5, config: PruningConfig, *, from_silu: bool) -> Pruner | None:
    """Return None if the network is small enough already. Otherwise its streams get the pruner's activation."""
    whole = TwoStream(stock, None)
    whole.keep_classes([0])
    groups, whole_groups = ChannelGroups(network), ChannelGroups(whole)
    target_cost = config.cost * whole_groups.cost(whole_groups.sizes)
    if groups.cost(groups.sizes) <= target_cost and not from_silu:
        return None
    activation = FadingActivation(float(from_silu))
    network.set_stream_activation(activation)
    return Pruner(groups, target_cost, config.duration, activation)


def for_people_alone(adapter: AdapterFile, stock: YoloV5, person: int) -> AdapterFile:
    """The adapter as a pruned one that keeps every channel, except those of the head that serve other classes."""
    network, channels = TwoStream(stock, None), {}
    for name, conv in network.named_modules():
        if isinstance(conv, nn.Conv2d):
            outputs = np.arange(conv.out_channels)
            if conv in network.head.convs:
                outputs = outputs[class_channels(conv.out_channels, len(stock.names), [person])]
            channels[name] = KeptChannels(outputs, np.arange(conv.in_channels))
    # Only outputs are cut, because the thermal stem's difference may be stored for three input channels.
    differences = {name: x[channels[name.rpartition(".")[0]].outputs] for name, x in adapter.differences.items()}
    return replace(adapter, differences=differences, pruning=Pruning(channels, [person]))
