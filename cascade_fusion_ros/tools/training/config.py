"""Training configs: the named ones in configs/, or a user's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.settings import Settings, build, flatten
from cascade_fusion_ros.networks.adapter_file import NIGHT
from cascade_fusion_ros.networks.model_file import SHIPPED

THERMAL = "thermal"
MODEL, ADAPTER = "model.safetensors", "adapter.safetensors"  # the file that a run produces
CHECKPOINT, HISTORY = "checkpoint.pt", "history.json"
_ARCHITECTURES = (*SHIPPED, NIGHT, THERMAL)
NAMED = (*_ARCHITECTURES, "drive-tune", "night-tune", "night-fast")
CHANGEABLE = ("epochs", "start_share")  # when a run is resumed

Fraction = Annotated[float, Field(ge=0, le=1)]


class Variation(Settings):
    """Data augmentation. Each `Fraction` is the probability of its effect. `paper` has its own augmentation."""

    least_zoom: float = Field(default=0.65, ge=0.1, le=1.5)
    large_crops: Fraction = 0  # of the batches, which hold a quarter as many crops of twice the side
    very_large_crops: Fraction = 0  # of the batches, which hold a ninth as many crops of three times the side
    lying: Fraction = 0  # a person is copied onto the road, on their side
    shift_px: float = Field(default=4, ge=0, le=64)  # between the cameras
    least_thermal_contrast: Fraction = 0.5  # a factor, not a probability
    glare: Fraction = 0.1
    warm_spots: Fraction = 0  # small warm things that are no people, such as unlit signals
    hot_day: Fraction = 0.04  # people are no warmer than the road
    dead_visible: float = Field(default=0.05, ge=0, le=0.5)
    dead_thermal: float = Field(default=0.05, ge=0, le=0.5)
    fog: Fraction = 0  # of the failed cameras, those that show a blur instead of black
    partial_view: Fraction = 0  # thermal covers only part of the crop


class PruningConfig(Settings):
    cost: float = Field(gt=0, le=1)  # the target, as a fraction of the cost of the unpruned network for one class
    duration: float = Field(gt=0, le=1)  # the fraction of the run after which the target is reached


class TrainingConfig(Settings):
    """Checkpoints store these entries by name, and a new entry's default must reproduce earlier runs."""

    architecture: Literal["paper", "drive", "night", "thermal"]
    seed: int = Field(ge=0)
    epochs: int = Field(ge=1)
    crops_per_pair: int = Field(ge=1)  # in each epoch
    batch_size: int = Field(ge=1, le=4096)  # for each process
    crop: int = Field(ge=32, le=2048, multiple_of=32)
    alarm_share: Fraction = 0  # of an adapter's crops, which are cut around its own false alarms
    crops_per_view: int = Field(default=3, ge=1)  # of those crops, for each view that is searched for false alarms
    teacher: str = ""  # the adapter that the teacher_* losses distil; by default, the one given as --init
    temperature: float = Field(default=1, gt=0)  # Above 1, the teacher's low scores count for more.
    labels_overrule_teacher: bool = False  # The teacher does not resist a change towards the labels.
    pruning: PruningConfig | None = None
    settled_layers: int = Field(default=0, ge=0, le=5)  # the number of frozen layers at the start of each stream
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    second_moment: float = Field(default=0.999, ge=0, lt=1)  # Adam's beta 2
    orthogonal_steps: bool = False  # Muon instead of Adam, for the inner convolutions
    orthogonal_gain: float = Field(default=0.2, gt=0)  # the size of those steps, in learning rates; 0.2 matches Adam
    schedule: Literal["constant", "cosine"]
    average: float = Field(ge=0, lt=1)  # the decay of the moving average of the weights; 0 keeps the last ones
    start_share: Fraction = 0  # the weight of the starting adapter in the one that the run writes
    mixed_precision: bool
    validation_share: float = Field(gt=0, le=0.5)
    # The blend that drive's fused image is held to.
    thermal_contrast: float = Field(default=0.26, gt=0, le=1)
    thermal_by_day: Fraction = 1  # thermal's weight by day, relative to that at night
    thermal_in_glare: Fraction = 0
    losses: dict[str, NonNegativeFloat]
    delays: dict[str, NonNegativeInt] = Field(default_factory=dict)  # steps before a loss fades in
    variation: Variation = Variation()

    @property
    def trains_adapter(self) -> bool:
        return self.architecture not in SHIPPED

    @property
    def distils(self) -> bool:
        return any(weight for name, weight in self.losses.items() if name.startswith("teacher_"))

    @property
    def result(self) -> str:
        return ADAPTER if self.trains_adapter else MODEL

    @model_validator(mode="after")
    def _losses_exist(self) -> "TrainingConfig":
        known = _named(self.architecture)["losses"]
        if unknown := (self.losses.keys() | self.delays.keys()) - known.keys():
            raise ValueError(f"no loss is named {min(unknown)}; choose from {', '.join(known)}")
        if not any(self.losses.values()):
            raise ValueError("every loss is switched off")
        if self.pruning and self.architecture != NIGHT:
            raise ValueError(f"only the architecture {NIGHT} can be pruned")
        return self


def _named(name: str) -> dict[str, Any]:
    return read_yaml(Path(__file__).parent / "configs" / f"{name}.yaml")


def load_config(name: str, overrides: Mapping[str, Any]) -> TrainingConfig:
    """A file needs `architecture`, and takes what it leaves out from that named config."""
    values = _named(name) if name in NAMED else read_yaml(Path(name))
    architecture = str(values.get("architecture")).lower()
    base = _named(architecture) if architecture in _ARCHITECTURES else {}
    return build(TrainingConfig, {**flatten(base), **flatten(values), **overrides}, "training config")


def resumed_config(stored: TrainingConfig, name: str | None, overrides: Mapping[str, Any]) -> TrainingConfig:
    """A run continues as it began, even if a named config has changed since. Only its length and blend may change."""
    before = flatten(stored.model_dump())
    asked = {}
    if name is not None:
        asked = {"architecture": _named(name)["architecture"]} if name in NAMED else flatten(read_yaml(Path(name)))
    if (architecture := asked.get("architecture", stored.architecture)) != stored.architecture:
        raise InputError(f"the run was trained with architecture = {stored.architecture}, not {architecture}")
    config = build(TrainingConfig, {**before, **asked, **overrides}, "training config")
    for key, value in flatten(config.model_dump()).items():
        if key not in CHANGEABLE and before.get(key) != value:
            raise InputError(f"the run was trained with {key} = {before.get(key)}, not {value}")
    return config
