"""One self-contained page: the table, precision-recall curves, and the people whom fusion lost."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, compress
from cascade_fusion_ros.pipeline.drawing import draw_boxes, side_by_side
from cascade_fusion_ros.tools.evaluation.comparison import Comparison
from cascade_fusion_ros.tools.evaluation.methods import BASELINES
from cascade_fusion_ros.tools.evaluation.precision import RECALLS
from cascade_fusion_ros.tools.evaluation.tables import Table

_MOST_PICTURES = 40
_PANEL = (240, 240)


class _Lost(NamedTuple):
    image: int
    box: Box
    scores: dict[str, float]


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _curves(comparison: Comparison) -> str:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(RECALLS, x.curve, "--" if row in BASELINES else "-")[0] for row, x in comparison.precisions.items()
    ]
    axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    for text in axes.legend(lines, list(comparison.precisions), loc="lower left").get_texts():
        text.set_parse_math(False)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="png")
    return _embedded(drawing.getvalue(), "png")


def _differences(comparison: Comparison, row: str) -> tuple[list[_Lost], int]:
    """The objects that only a camera found, and the number that only this row found."""
    lost, gained = [], 0
    for image, boxes in enumerate(comparison.labels):
        for index, box in enumerate(boxes):
            scores = {name: comparison.precisions[name].found_with[image][index] for name in (*comparison.cameras, row)}
            *by_cameras, by_row = (score > 0 and score >= comparison.threshold(x) for x, score in scores.items())
            by_camera = any(by_cameras)
            gained += by_row and not by_camera
            if by_camera and not by_row:
                lost.append(_Lost(image, box, scores))
    return sorted(lost, key=lambda item: -max(item.scores.values())), gained


def _around(image: Array, box: Box) -> Array:
    reach = max(32, *box.xywh[2:])
    x, y = min((box.left + box.right) / 2, image.shape[1]), min((box.top + box.bottom) / 2, image.shape[0])
    return draw_boxes(image, [box], tagged=False)[
        max(0, int(y - reach)) : int(y + reach), max(0, int(x - reach)) : int(x + reach)
    ]


def _picture(comparison: Comparison, lost: _Lost) -> tuple[str, str]:
    files = comparison.labelled[lost.image]
    pair = comparison.load(files)
    captions = (*comparison.cameras, "fused")
    views = {
        f"{caption} {score:.2f}": _around(comparison.rows[row].method(files, pair).image, lost.box)
        for caption, (row, score) in zip(captions, lost.scores.items(), strict=True)
    }
    return files.name, _embedded(compress(side_by_side(views, _PANEL), ".jpg"), "jpeg")


def write_report(path: Path, dataset: str, comparison: Comparison, tables: list[Table]) -> None:
    sections = []
    for row in (row for row in comparison.precisions if row not in BASELINES):
        lost, gained = _differences(comparison, row)
        pictures = [_picture(comparison, item) for item in lost[:_MOST_PICTURES]]
        sections.append({"row": row, "lost": len(lost), "gained": gained, "pictures": pictures})
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        dataset=dataset,
        name=comparison.name,
        tables=tables,
        curves=_curves(comparison) if any(comparison.labels) else None,
        sections=sections,
        left_out=comparison.left_out,
    )
    path.write_text(page, "utf-8", "replace")
