"""Everything that can go wrong while running, by the name that diagnostics give it."""

from enum import Enum


class Cause(str, Enum):
    # One frame.
    BAD_ENCODING = "bad_encoding"
    BAD_IMAGE = "bad_image"
    BAD_SIZE = "bad_size"
    BAD_STEP = "bad_step"
    CORRUPT = "corrupt"
    TRUNCATED = "truncated"
    PALETTE = "palette"
    LOSSY = "lossy"
    BYTE_ORDER = "byte_order"
    ZERO_STAMP = "zero_stamp"
    REPEATED_STAMP = "repeated_stamp"
    OUT_OF_ORDER = "out_of_order"
    # One camera.
    SILENT = "silent"
    FROZEN = "frozen"
    UNREADABLE = "unreadable"
    BLIND = "blind"
    BLOCKED = "blocked"
    SLOW = "slow"
    TELEMETRY = "telemetry"
    # Its topic.
    NO_PUBLISHER = "no_publisher"
    WRONG_TYPE = "wrong_type"
    INCOMPATIBLE_QOS = "incompatible_qos"
    NO_FRAMES = "no_frames"
    # The cameras together.
    CLOCK_OFFSET = "clock_offset"
    LATE = "late"
    GAP = "gap"
    UNPAIRED = "unpaired"
    SHAPE_MISMATCH = "shape_mismatch"
    MISALIGNED = "misaligned"
    NO_METRES = "no_metres"
    NO_TRANSFORM = "no_transform"
    FUTURE_STAMPS = "future_stamps"
    BAD_BOXES = "bad_boxes"
    NO_CLOUD = "no_cloud"
    WITHOUT_THERMAL = "without_thermal"
    # The models.
    BUSY = "busy"
    DROPPING = "dropping"
    SLOW_PATH = "slow_path"
    MODEL_SLOW = "model_slow"
    MODEL_ERROR = "model_error"
    INTERNAL_ERROR = "internal_error"
    # A node.
    STARTING = "starting"
    PAUSED = "paused"
    INACTIVE = "inactive"
    REFUSED = "refused"
    # What doctor finds around it.
    SOURCE = "source"
    DETECTOR = "detector"
    PROFILE = "profile"
    SHARED_MEMORY = "shared_memory"

    def __str__(self) -> str:
        return str(self.value)
