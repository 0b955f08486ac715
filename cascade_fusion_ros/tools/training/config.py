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
MODEL, ADAPTER = "model.safetensors", "adapter.safetensors"  # what a run leaves
_ARCHITECTURES = (*SHIPPED, NIGHT, THERMAL)
NAMED = (*_ARCHITECTURES, "drive-tune", "night-tune")
CHANGEABLE = ("epochs", "start_share")  # when a run is resumed

Share = Annotated[float, Field(ge=0, le=1)]


class Variation(Settings):
    """How far the crops are varied. `paper` has its own way."""

    least_zoom: float = Field(default=0.65, ge=0.1, le=1.5)
    large_crops: Share = 0  # of the batches, which hold a quarter as many crops of twice the side
    lying: Share = 0  # a person is copied onto the road, on their side
    shift_px: float = Field(default=4, ge=0, le=64)  # between the cameras
    least_thermal_contrast: Share = 0.5
    glare: Share = 0.1
    warm_spots: Share = 0  # small warm things that are no people, such as unlit signals
    hot_day: Share = 0.04  # people are no warmer than the road
    dead_visible: float = Field(default=0.05, ge=0, le=0.5)
    dead_thermal: float = Field(default=0.05, ge=0, le=0.5)
    fog: Share = 0  # of the failed cameras, those that show a blur instead of black
    partial_view: Share = 0  # thermal covers only part of the crop


class TrainingConfig(Settings):
    architecture: Literal["paper", "drive", "night", "thermal"]
    seed: int = Field(ge=0)
    epochs: int = Field(ge=1)
    crops_per_pair: int = Field(ge=1)  # in each epoch
    batch_size: int = Field(ge=1, le=4096)  # for each process
    crop: int = Field(ge=32, le=2048, multiple_of=32)
    alarm_share: Share = 0  # of an adapter's crops, which are cut around its own false alarms
    settled_layers: int = Field(default=0, ge=0, le=5)  # the first of each stream, which stay as they are
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    second_moment: float = Field(default=0.999, ge=0, lt=1)  # Adam's beta 2
    orthogonal_steps: bool = False
    schedule: Literal["constant", "cosine"]
    average: float = Field(ge=0, lt=1)  # decay of the running mean of weights; 0 keeps the last
    start_share: Share = 0  # of the adapter that the run began with, in the one that it writes
    mixed_precision: bool
    validation_share: float = Field(gt=0, le=0.5)
    # The blend that drive's picture is held to. The defaults are what checkpoints of format 1 were trained with.
    thermal_contrast: float = Field(default=0.26, gt=0, le=1)
    thermal_by_day: Share = 1  # its say, compared with the night's
    thermal_in_glare: Share = 0
    losses: dict[str, NonNegativeFloat]
    delays: dict[str, NonNegativeInt] = Field(default_factory=dict)  # steps before a loss fades in
    variation: Variation = Variation()

    @property
    def trains_adapter(self) -> bool:
        return self.architecture not in SHIPPED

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
        return self


def _named(name: str) -> dict[str, Any]:
    return read_yaml(Path(__file__).parent / "configs" / f"{name}.yaml")


def load_config(name: str, overrides: Mapping[str, Any]) -> TrainingConfig:
    """A file needs `architecture`, and takes what it leaves out from that named config."""
    values = _named(name) if name in NAMED else read_yaml(Path(name))
    base = _named(values["architecture"]) if values.get("architecture") in _ARCHITECTURES else {}
    return build(TrainingConfig, {**flatten(base), **flatten(values), **overrides}, "training config")


def resumed_config(stored: TrainingConfig, name: str | None, overrides: Mapping[str, Any]) -> TrainingConfig:
    """A run goes on as it began, even if a named config has changed since. Only its length and blend may change."""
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
