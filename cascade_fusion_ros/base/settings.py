"""Every setting, defined once. The ROS parameters, command-line options and their docs are generated from here."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from cascade_fusion_ros.base.errors import InputError, one_line

DEFAULT_MODEL = "drive"
Device = Annotated[str, StringConstraints(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _choices_take_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        choice = name == "device" or get_origin(cls.model_fields[name].annotation) is Literal
        return value.lower() if choice and isinstance(value, str) else value

    @field_validator("*", mode="before")
    @classmethod
    def _paths_are_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value


class TopicSettings(Settings):
    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        default="auto", description="Subscription QoS: auto (match the publisher), reliable or best_effort."
    )
    lens: Literal["auto", "raw", "rectified"] = Field(
        default="auto", description="Whether the images are raw or rectified. auto goes by _rect in the topic's name."
    )


class InputSettings(TopicSettings):
    transport: Literal["auto", "raw", "compressed"] = Field(
        default="auto", description="raw (Image), compressed (CompressedImage) or auto (whichever is published)."
    )


class VisibleSettings(InputSettings):
    encoding: str = Field(default="", description="Read raw images as this encoding, for a driver that mislabels them.")


class ThermalSettings(VisibleSettings):
    swap_bytes: bool = Field(
        default=False, description="The 16-bit samples come in the other byte order than they say."
    )
    black_hot: bool = Field(default=False, description="The camera shows hot things dark.")
    crop_top: int = Field(default=0, ge=0, le=4096, description="Telemetry rows to cut from the top.")
    crop_bottom: int = Field(default=0, ge=0, le=4096, description="Telemetry rows to cut from the bottom.")
    window_low: float = Field(default=0.0, description="The count shown as black in a fixed window.")
    window_high: float = Field(
        default=0.0, description="The count shown as white. With both at 0, the window follows the scene."
    )
    smoothing_s: float = Field(
        default=1.0, ge=0, le=60, description="Time constant of the window that follows the scene."
    )

    @model_validator(mode="after")
    def _window_is_ordered(self) -> "ThermalSettings":
        if self.window_high <= self.window_low and (self.window_low or self.window_high):
            raise ValueError("window_high must be above window_low")
        return self


class SyncSettings(Settings):
    policy: Literal["nearest", "arrival", "approximate", "exact"] = Field(
        default="nearest",
        description="nearest (by stamp), arrival (ignores stamps), or message_filters' approximate or exact.",
    )
    max_skew_s: float = Field(default=0.06, ge=0, le=10, description="The largest stamp difference within a pair.")
    max_wait_s: float = Field(default=0.1, ge=0, le=10, description="How long a frame waits for a nearer partner.")
    max_delay_s: float = Field(
        default=0.25, ge=0.01, le=60,
        description="If one camera's stamps trail the other's by more, the clocks disagree and nothing is paired.",
    )  # fmt: skip
    thermal_offset_s: float = Field(default=0.0, description="Added to thermal stamps, to correct a clock offset.")
    hold_thermal: bool = Field(
        default=False, description="Fuse every visible frame with the latest thermal frame, for a 9 Hz thermal core."
    )


class FreezeSettings(Settings):
    timeout_s: float = Field(
        default=0.2, ge=0.01, le=60,
        description="A camera with no new image for this long has failed. A slow camera gets 2.2 of its periods.",
    )  # fmt: skip
    detect_frozen: bool = Field(
        default=True, description="false accepts an image that does not change, as a simulator may send."
    )
    detect_blocked: bool = Field(default=True, description="false turns off the check for a covered or soiled lens.")
    soiling_model: str = Field(
        default="", description="A soiling.onnx from 'cascade-fusion train --config soiling'. Empty takes ours."
    )
    grace_s: float = Field(
        default=1.5, ge=0, le=60,
        description="A thermal shutter or dropout up to this long is a warning, and tracks/points goes on.",
    )  # fmt: skip
    without_thermal: Literal["stop", "continue"] = Field(
        default="stop", description="Whether tracks/points stops or continues once the thermal camera has failed."
    )


class FaultSettings(FreezeSettings):
    policy: Literal["continue", "stop"] = Field(
        default="continue", description="When one camera fails: continue from the other, or stop the output."
    )


class RigSettings(Settings):
    distance_m: float = Field(
        default=20.0, ge=0.1, le=10000, description="With extrinsics from TF: the range at which the views are aligned."
    )
    correct_shift: bool = Field(
        default=True, description="Correct a small, lasting misalignment of the views while running."
    )


class GroundSettings(Settings):
    """The camera's calibration and mounting. Every node takes these, and passes them on to the nodes after it."""

    calibration: str = Field(
        default="", description="A file from 'cascade-fusion calibrate'. It wins over CameraInfo and TF."
    )
    base_frame: str = Field(
        default="base_link", min_length=1, description="The vehicle's frame, with x ahead and z up."
    )
    base_height_m: float = Field(default=0.0, ge=0, le=100, description="The height of base_frame above the road.")
    camera_height_m: float = Field(
        default=0.0, ge=0, le=1000, description="The camera's height above the road, if TF lacks it. 0 means unknown."
    )
    camera_pitch_deg: float = Field(
        default=0.0, ge=-89, le=89, description="The camera's downward pitch, if TF lacks it."
    )
    odom_frame: str = Field(default="odom", description="The odometry frame. If TF has it, ego motion is compensated.")


class OutputSettings(Settings):
    reliability: Literal["reliable", "best_effort"] = Field(
        default="reliable", description="Publisher QoS: reliable or best_effort."
    )


class NodeSettings(Settings):
    autostart: bool = Field(
        default=True, description="Configure and activate at once. false leaves that to a lifecycle manager."
    )
    output: OutputSettings = OutputSettings()


class DeviceSettings(Settings):
    device: Device = Field(
        default="auto", description="auto, cpu (ONNX Runtime), cuda or cuda:N. auto takes CUDA when there is one."
    )
    threads: int = Field(
        default=0, ge=0, le=256, description="CPU threads for inference. 0 takes one for each core, up to 4."
    )
    compile: bool = Field(
        default=False,
        description="On CUDA, add torch.compile. It takes up to a minute for each size, once, and needs Triton.",
    )


class MaskSettings(Settings):
    mask: str = Field(
        default="",
        description="The vehicle's own body in the image: an image file, or a normalised polygon as 'x,y x,y x,y'.",
    )


class FusionSettings(DeviceSettings, NodeSettings, MaskSettings):
    cameras: Literal["both", "thermal", "visible"] = Field(
        default="both", description="The cameras that the rig has: both, thermal or visible."
    )
    model: str = Field(default=DEFAULT_MODEL, description="drive, paper, or the path of a trained model.")
    visible: VisibleSettings = VisibleSettings()
    thermal: ThermalSettings = ThermalSettings()
    rig: RigSettings = RigSettings()
    sync: SyncSettings = SyncSettings()
    faults: FaultSettings = FaultSettings()


class TrackingSettings(MaskSettings):
    score_threshold: float = Field(default=0.25, ge=0, le=1, description="The minimum detection score to report.")
    track_probability: float = Field(
        default=0.9, ge=0, le=0.999, description="The existence probability that confirms a track. 0 reports all."
    )
    vehicle_width_m: float = Field(
        default=2.0, ge=0.1, le=20, description="The width of the corridor ahead, for the time to collision."
    )


class BoxSettings(Settings):
    """How another detector's boxes relate to the camera's image."""

    width: int = Field(
        default=0, ge=0, le=16384,
        description="The width of the network input that boxes refer to. 0 means camera pixels, and 1 normalised.",
    )  # fmt: skip
    height: int = Field(default=0, ge=0, le=16384, description="The height of that input.")
    resize: Literal["stretched", "padded", "padded_top_left", "cropped"] = Field(
        default="stretched",
        description="How the image was fitted to it: stretched, padded (centred), padded_top_left or cropped.",
    )
    person_class: str = Field(
        default="", description="The class_id of a person, as a name or a number. Empty takes person and 0."
    )
    default_score: float = Field(
        default=0.0, ge=0, le=1, description="The score of a box that has none. With 0, such a box is a fault."
    )

    @field_validator("person_class", mode="before")
    @classmethod
    def _numbers_are_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value


class TrackerSettings(TrackingSettings, NodeSettings):
    input: TopicSettings = TopicSettings()
    boxes: BoxSettings = BoxSettings()


class DetectorSettings(TrackingSettings, NodeSettings, DeviceSettings):
    weights: str = Field(default="", description="A YOLOv5 .pt or .onnx file. Empty takes the downloaded yolov5n.")
    adapter: str = Field(
        default="auto", min_length=1,
        description="auto (night, if the weights are the stock yolov5n), night, night-fast, none, or a file.",
    )  # fmt: skip
    classes: list[str] = Field(default=["person"], min_length=1, description="Class names to report, or [all].")
    nms_threshold: float = Field(default=0.45, ge=0, le=1, description="The IoU threshold of non-maximum suppression.")
    input_size: int = Field(
        default=0,
        ge=0,
        le=4096,
        description="The long side of the network's input, from 64. 0 takes twice the image's, from 320 to 640.",
    )
    distant: Literal["auto", "lean", "always", "never"] = Field(
        default="auto",
        description="The horizon crop for distant people: auto, lean (for small computers), always or never.",
    )
    horizon: float = Field(
        default=-1.0, ge=-1, le=1, description="The horizon's row as a fraction of the height. Below 0, TF gives it."
    )
    input: InputSettings = InputSettings()
    faults: FreezeSettings = FreezeSettings()

    @field_validator("input_size")
    @classmethod
    def _input_is_large_enough(cls, value: int) -> int:
        if 0 < value < 64:
            raise ValueError("it must be at least 64, or 0 to follow the camera")
        return value

    @field_validator("classes", mode="before")
    @classmethod
    def _text_lists_classes(cls, value: Any) -> Any:
        """As `car` or `[person, car]`, from a command line."""
        return [name.strip(" '\"") for name in value.strip("[] ").split(",")] if isinstance(value, str) else value


Model = TypeVar("Model", bound=BaseModel)


def leaves(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each setting with its dotted name, such as `sync.policy`."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from leaves(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def limits(field: FieldInfo) -> tuple[float, float] | None:
    """The minimum and maximum of a numeric setting, if it has them."""
    bounds = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
    return (bounds["ge"], bounds["le"]) if bounds else None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def build(model: type[Model], values: Mapping[str, Any], what: str = "setting") -> Model:
    """Build settings from values with dotted names. `what` names their source in an error message."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *groups, leaf = name.split(".")
        parent = nested
        for group in groups:
            parent = parent.setdefault(group, {})
            if not isinstance(parent, dict):
                raise InputError(f"bad {what}: {name}: {group} has a value of its own")
        parent[leaf] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        reason = one_line(error).replace("Extra inputs are not permitted", "there is no such name")
        raise InputError(f"bad {what}: {reason}") from error
