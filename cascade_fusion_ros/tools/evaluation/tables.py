"""Metrics as tables, for the terminal and the report."""

from collections.abc import Callable, Mapping, Sequence

from cascade_fusion_ros.tools.evaluation import image_metrics, tracking_metrics
from cascade_fusion_ros.tools.evaluation.comparison import MetricsByRow
from cascade_fusion_ros.tools.evaluation.methods import CAMERA_ROWS
from cascade_fusion_ros.tools.evaluation.precision import HEIGHTS
from cascade_fusion_ros.tools.evaluation.ranges import NEAR_M

Table = list[list[str]]  # a header, then the rows
_Row = Mapping[str, float]
_Column = tuple[str, Callable[[_Row], str]]


def _number(title: str, key: str, decimals: int = 1) -> _Column:
    return title, lambda row: f"{row[key]:.{decimals}f}" if key in row else ""


def _heights(name: str) -> str:
    return name.replace("_up", "+").replace("_", "-") + " px"


def _metric(name: str) -> _Column:
    return name, lambda row: f"{row[name]:.2f} ± {row[f'{name}_std']:.2f}" if name in row else ""


def _gain(row: _Row, ending: str = "") -> str:
    values = [row[key + ending] for key in ("gain", "gain_low", "gain_high") if key + ending in row]
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*values) if values else ""


_DRIVE_LINES = [
    _number("length of the drive, s", "seconds"),
    _number("frames", "frames", 0),
    _number("of them without a result", "frames_without_result", 0),
    _number("false people (tracks)", "false_tracks", 0),
    _number("false people a minute", "false_tracks_per_minute"),
    _number("frames with a false track, %", "frames_with_false_track"),
    _number("unlabelled boxes a frame", "unlabelled_per_frame", 2),
    *(_number(f"tracked, {_heights(name)}, %", f"tracked_{name}") for name in tracking_metrics.HEIGHTS),
    _number(f"people of {tracking_metrics.TALL_PX}+ px", "people", 0),
    _number("of them never tracked", "never_tracked", 0),
    _number("delay to the first track, median, s", "delay_s", 2),
    _number("the same, 90th percentile", "delay_s_90", 2),
    _number("HOTA", "HOTA"),
    _number("IDF1", "IDF1"),
    _number("id switches", "id_switches", 0),
    _number("AP50 of the detections", "AP50"),
    _number("false detections a frame", "false_alarms", 2),
    _number("true positions", "places", 0),
    _number("of them ranged", "ranges", 0),
    _number("ranges within 10%, %", "range_within_10"),
    _number(f"under {NEAR_M} m: within 10%, %", "near_range_within_10"),
    _number(f"under {NEAR_M} m: over 20% too far, %", "near_range_too_far"),
    _number("truth in the 95% ellipse, %", "in_ellipse"),
    _number("velocity error, median, m/s", "velocity_error", 2),
    _number("the same, 90th percentile", "velocity_error_90", 2),
    _number("ground velocity error, median, m/s", "ground_velocity_error", 2),
    _number("the same, 90th percentile", "ground_velocity_error_90", 2),
]


def _table(corner: str, metrics: MetricsByRow, columns: Sequence[_Column]) -> Table:
    filled = [(title, cell) for title, cell in columns if any(map(cell, metrics.values()))]
    rows = [[name, *(cell(row) for _, cell in filled)] for name, row in metrics.items()]
    return [[corner, *(title for title, _ in filled)], *rows]


def make_tables(metrics: MetricsByRow, comparisons: Sequence[Sequence[str]]) -> list[Table]:
    """The image metrics, the detection metrics, and the gain for each of `comparisons`: a row and its rival."""
    first = next(iter(metrics.values()))
    levels = [_number("grey", "grey", 0), _number("saturated %", "burnt", 2), _number("faded %", "faded")]
    unit = "pairs" if all(camera in metrics for camera in CAMERA_ROWS) else "images"
    tables = [_table(f"{first['pairs']} {unit}", metrics, [*map(_metric, image_metrics.NAMES), *levels])]
    if "objects" not in first:
        return tables
    heights = [_number(f"{_heights(name)} ({first[f'objects_{name}']})", f"recall_{name}") for name in HEIGHTS]
    columns = [
        _number("AP50", "AP50"), _number("AP50:95", "AP50:95"), ("gain (95% interval)", _gain),
        _number("miss rate", "miss_rate"), _number("threshold", "threshold", 2), _number("recall", "recall"), *heights,
        _number("false/frame", "false_alarms", 2),
    ]  # fmt: skip
    tables.append(_table(f"{first['objects']} objects", metrics, columns))
    if comparisons and first["objects"]:
        lines = [[row, rival, _gain(metrics[row], f":{rival}")] for row, rival in comparisons]
        tables.append([["row", "over", "gain in AP50 (95% interval)"], *lines])
    return tables


def drive_table(metrics: MetricsByRow) -> Table:
    """A line for each metric, so that the rows stand side by side. Of two rows, it also gives the change."""
    table = [list(line) for line in zip(*_table("", metrics, _DRIVE_LINES), strict=True)]
    if len(metrics) == 2:
        table[0].append("change")
        for line in table[1:]:
            _, before, after = line
            decimals = len(after.partition(".")[2])
            line.append(f"{float(after) - float(before):+.{decimals}f}" if before and after and before != after else "")
    return table
