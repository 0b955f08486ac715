"""Training the soiling model: per-cell binary cross-entropy on synthetic covers, with hard-negative mining."""

import io
import json
import warnings
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import torch
from pydantic import Field
from torch import Tensor, nn
from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, ModelError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.images import Array, fit, read_image, resize, size_of, to_grey
from cascade_fusion_ros.base.settings import Settings, ThermalSettings, build
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.cameras.soiling_model import FORMAT_VERSION, GRID_SIZE, THUMBNAIL_SIZE, VERSION_KEY
from cascade_fusion_ros.tools.datasets.folders import SampleFiles, find_sets
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.training.data import split_sets
from cascade_fusion_ros.tools.training.optimiser import Optimiser, has_bfloat16
from cascade_fusion_ros.tools.training.soiling_examples import STORED_WIDTH, ExampleMaker

NAME, RESULT, HISTORY = "soiling", "soiling.onnx", "history.json"
_MAX_FRAMES = 2000  # of each set and camera, which bounds the memory
_KEPT_EXAMPLES = 1500
_VALIDATION_BATCHES = 12

Example = tuple[Array, Array]  # the network's input, and the blocked fraction of each cell


class SoilingConfig(Settings):
    """configs/soiling.yaml explains the entries."""

    architecture: Literal["soiling"]
    seed: int = Field(ge=0)
    epochs: int = Field(ge=1)
    steps_per_epoch: int = Field(ge=1)
    batch_size: int = Field(ge=2, le=4096)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    second_moment: float = Field(ge=0, lt=1)
    orthogonal_steps: bool
    orthogonal_gain: float = Field(gt=0)
    validation_share: float = Field(gt=0, le=0.5)
    visible_fraction: float = Field(ge=0, le=1)
    covered_fraction: float = Field(gt=0, lt=1)
    mined_fraction: float = Field(ge=0, le=0.5)
    clean_weight: float = Field(gt=0)


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class SoilingNetwork(nn.Module):
    """From `features` to each cell's log odds of being blocked.

    The inside of a cover looks like a bare road, so each cell also gets a summary of the whole image.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            _layer(4, 16, 2), _layer(16, 16), _layer(16, 32, 2), _layer(32, 32), _layer(32, width, 2)
        )
        self.row_bias = nn.Parameter(torch.zeros(1, width, GRID_SIZE[1], 1))
        self.blocks = nn.ModuleList(_layer(width, width, dilation=dilation) for dilation in (1, 2, 3, 1))
        self.summary = nn.Sequential(nn.Conv2d(2 * width, width, 1), nn.ReLU(), nn.Conv2d(width, width, 1))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, planes: Tensor) -> Tensor:
        cells = self.encoder(planes) + self.row_bias
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2:
                pooled = [cells.mean((2, 3), keepdim=True), cells.amax((2, 3), keepdim=True)]
                cells = cells + self.summary(torch.cat(pooled, 1))
            cells = cells + block(cells)
        logits: Tensor = self.head(cells)
        return logits[:, 0]


class _Examples:
    """Draws examples from some sets of frames. A set is drawn by the square root of its size, so small ones count."""

    def __init__(self, sets: Sequence[Sequence[SampleFiles]], config: SoilingConfig) -> None:
        self._config = config
        self._sets = {camera: [x for files in sets if (x := _read_frames(files, camera))] for camera in CAMERAS}

    def draw(self, rng: np.random.Generator, count: int) -> list[Example]:
        make, examples = ExampleMaker(rng), []
        for _ in range(count):
            visible = rng.random() < self._config.visible_fraction
            visible = not self._sets["thermal"] or (visible and bool(self._sets["visible"]))
            sets = self._sets["visible" if visible else "thermal"]
            frames = sets[int(np.argmax(np.sqrt([len(x) for x in sets]) / rng.exponential(size=len(sets))))]
            covered = rng.random() < self._config.covered_fraction
            examples.append(make(frames[rng.integers(len(frames))], visible=visible, covered=covered))
        return examples


def _read_frames(files: Sequence[SampleFiles], camera: Camera) -> list[Array]:
    paths = [path for sample in files if (path := getattr(sample, camera))]
    frames = []
    for path in paths[:: 1 + len(paths) // _MAX_FRAMES]:
        image = to_grey(to_uint8(camera, read_image(path), ThermalSettings()))
        frames.append(resize(image, fit(size_of(image), STORED_WIDTH)))
    return frames


def _sample(examples: Sequence[Example], count: float, rng: np.random.Generator) -> list[Example]:
    return [examples[index] for index in rng.permutation(len(examples))[: int(count)]]


def _stack(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    planes, blocked = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
    return planes.contiguous(memory_format=torch.channels_last), blocked


@torch.no_grad()
def _validate(network: SoilingNetwork, batches: Sequence[tuple[Tensor, Tensor]]) -> dict[str, float]:
    logits = torch.cat([network.eval()(planes) for planes, _ in batches])
    blocked = torch.cat([blocked for _, blocked in batches])
    return {
        "loss": float(nn.functional.binary_cross_entropy_with_logits(logits, blocked)),
        "blocked_cells_found": float((logits[blocked > 0.9] > 0).float().mean()),
        "clean_cells_flagged": float((logits[blocked < 0.1] > 0).float().mean()),
    }


def _train(
    training: _Examples, validation: _Examples, config: SoilingConfig
) -> tuple[nn.Module, list[dict[str, float]]]:
    torch.manual_seed(config.seed)
    rng, steps = np.random.default_rng(config.seed), config.epochs * config.steps_per_epoch
    network = SoilingNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(list(network.parameters()), config)
    held_out = [_stack(validation.draw(rng, config.batch_size)) for _ in range(_VALIDATION_BATCHES)]
    recent: deque[Example] = deque(maxlen=_KEPT_EXAMPLES)
    mined: deque[Example] = deque(maxlen=_KEPT_EXAMPLES)
    history = []
    with tqdm(range(steps), unit="step", mininterval=1) as progress:
        for step in progress:
            # Making an example takes longer than learning from it, so most are used again, mirrored.
            replayed = _sample(mined, config.mined_fraction * config.batch_size, rng)
            replayed += _sample(recent, (config.batch_size - len(replayed)) / 2, rng)
            fresh = training.draw(rng, config.batch_size - len(replayed))
            recent.extend((planes[..., ::-1], blocked[..., ::-1]) for planes, blocked in fresh)
            planes, blocked = _stack(fresh + replayed)
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu")):
                logits = network.train()(planes).float()
            losses = nn.functional.binary_cross_entropy_with_logits(logits, blocked, reduction="none").mean((1, 2))
            clean = blocked.amax((1, 2)) == 0
            optimiser.zero_grad()
            (losses * torch.where(clean, config.clean_weight, 1)).mean().backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                raise ModelError(f"training diverged at step {step}; lower learning_rate")
            # A short warm-up, a plateau, and a linear decay over the last 60% of the steps.
            optimiser.update(config.learning_rate * min((step + 1) / 50, 1, (1 - step / steps) / 0.6))
            if clean[: len(fresh)].any():
                mined.append(fresh[int((losses * clean)[: len(fresh)].argmax())])
            if (step + 1) % config.steps_per_epoch == 0:
                history.append(_validate(network, held_out))
                progress.set_postfix(history[-1])
    return network, history


def _export(network: nn.Module, config: SoilingConfig, path: Path) -> None:
    data, planes = io.BytesIO(), torch.zeros(1, 4, *THUMBNAIL_SIZE[::-1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            nn.Sequential(network, nn.Sigmoid()).eval(), (planes,), data,  # type: ignore[arg-type]
            input_names=["features"], output_names=["blocked"], opset_version=16, dynamo=False,
        )  # fmt: skip
    model = onnx.load_from_string(data.getvalue())
    onnx.helper.set_model_props(model, {VERSION_KEY: str(FORMAT_VERSION), "config": config.model_dump_json()})
    onnx.save(model, path)


def is_soiling_config(name: str | None) -> bool:
    """Whether `--config` names this recipe, or a file for it."""
    return name == NAME or bool(name and Path(name).is_file() and read_yaml(Path(name)).get("architecture") == NAME)


def run(arguments: Namespace) -> Path:
    """Train on the CPU as the arguments of `cascade-fusion train` say, and return the model's file."""
    if unused := [name for name in ("init", "resume", "nobody", "without") if getattr(arguments, name, None)]:
        raise InputError(f"the soiling model is trained from scratch in one short run, so it takes no --{unused[0]}")
    if not arguments.data:
        raise InputError("give a data set of frames from clean lenses; it needs no labels")
    values = read_yaml(Path(__file__).parent / "configs" / f"{NAME}.yaml")
    values |= {} if arguments.config == NAME else read_yaml(Path(arguments.config))
    values |= dict(arguments.set) | {
        x: value for x in ("seed", "epochs") if (value := getattr(arguments, x)) is not None
    }
    config = build(SoilingConfig, values, "training config")
    output = Outputs(arguments).folder(arguments.output, "run")

    sets = [each for root in arguments.data for each in find_sets(root, "train", single=True)]
    training, validation = split_sets(sets, config.validation_share)
    print(f"training {NAME}: {sum(map(len, training))} frames, {sum(map(len, validation))} held out", flush=True)
    network, history = _train(_Examples(training, config), _Examples(validation, config), config)
    with output.draft() as draft:
        draft.mkdir()
        _export(network, config, draft / RESULT)
        (draft / HISTORY).write_text(json.dumps(history, indent=1))
    return output.path / RESULT
