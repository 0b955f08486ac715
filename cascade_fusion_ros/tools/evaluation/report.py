"""One self-contained page: the tables, precision-recall curves, and images of each detector's worst errors."""

import base64
import io
from collections.abc import Sequence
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

_MAX_IMAGES = 20  # of each kind of error, for each row
_PANEL_SIZE = (240, 240)


class _Error(NamedTuple):
    image: int
    box: Box
    scores: dict[str, float]  # by row; 0 where that row's detector has no box on it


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


def _crop(image: Array, box: Box) -> Array:
    reach = max(32, *box.xywh[2:])
    x, y = min((box.left + box.right) / 2, image.shape[1]), min((box.top + box.bottom) / 2, image.shape[0])
    return draw_boxes(image, [box], tagged=False)[
        max(0, int(y - reach)) : int(y + reach), max(0, int(x - reach)) : int(x + reach)
    ]


def _gallery(comparison: Comparison, row: str, title: str, errors: Sequence[_Error]) -> dict[str, object]:
    """The first of the errors, each as the cameras and the row's method show it."""
    images = []
    for image, box, scores in errors[:_MAX_IMAGES]:
        files = comparison.labelled[image]
        sample, views = comparison.load(files), {}
        for name in (*comparison.cameras, row):
            caption = ("fused" if name == row else name) + (f" {scores[name]:.2f}" if name in scores else "")
            views[caption] = _crop(comparison.rows[name].method(files, sample).image, box)
        images.append((files.name, _embedded(compress(side_by_side(views, _PANEL_SIZE), ".jpg"), "jpeg")))
    return {"title": title, "count": len(errors), "images": images}


def _section(comparison: Comparison, row: str) -> dict[str, object]:
    lost, missed, gained = list[_Error](), list[_Error](), 0
    for image, boxes in enumerate(comparison.labels):
        for index, box in enumerate(boxes):
            scores = {name: comparison.precisions[name].found_with[image][index] for name in (*comparison.cameras, row)}
            *by_cameras, by_row = (score > 0 and score >= comparison.threshold(x) for x, score in scores.items())
            gained += by_row and not any(by_cameras)
            if not by_row:
                (lost if any(by_cameras) else missed).append(_Error(image, box, scores))
    lost.sort(key=lambda error: -max(error.scores.values()))
    missed.sort(key=lambda error: error.box.top - error.box.bottom)
    false_positives = comparison.precisions[row].false_positives(comparison.threshold(row))
    false = [_Error(image, box, {row: box.score}) for image, box in false_positives]
    kinds = {
        "Missed, but found by the stock detector in a camera's image, highest score first": lost,
        "Missed in the cameras' images too, largest first": missed,
        "False positives, highest score first": false,
    }
    return {"row": row, "gained": gained, "galleries": [_gallery(comparison, row, *kind) for kind in kinds.items()]}


def write_report(path: Path, dataset: str, comparison: Comparison, tables: list[Table]) -> None:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        dataset=dataset,
        name=comparison.name,
        tables=tables,
        curves=_curves(comparison) if any(comparison.labels) else None,
        sections=[_section(comparison, row) for row in comparison.precisions if row not in BASELINES],
        left_out=comparison.left_out,
    )
    path.write_text(page, "utf-8", "replace")
