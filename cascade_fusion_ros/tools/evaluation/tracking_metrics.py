"""Who was tracked, how soon, and which tracks were of nobody. Every track counts, predicted or sighted."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.evaluation.runs import Run, beyond_labels, overlaps

# IoUs; loose, since a pixel's error takes much of a distant person's box. A box between the two is a poor one of
# someone real: it does not track them, and it invents nobody.
ON_SOMEONE, ON_NOBODY = 0.3, 0.1
TALL_PX = 25
HEIGHTS = {"25_up": (TALL_PX, math.inf), "0_25": (0, TALL_PX), "25_50": (TALL_PX, 50), "50_up": (50, math.inf)}


class _Judged:
    """One run's labels and tracks, each with whether it met the other."""

    def __init__(self, run: Run) -> None:
        self.people: list[tuple[float, Box, bool]] = []  # the time, the label, and whether a track lay on it
        self.unlabelled = 0
        balance: dict[int, int] = defaultdict(int)  # a track's sightings of someone, less those of nobody
        for frame, (time_s, tracks) in enumerate(zip(run.times_s, run.tracks, strict=True)):
            labels, boxes = run.labels.at(frame), [track.box for track in tracks]
            overlap = overlaps(boxes, labels.people + labels.excused)
            tracked = np.any(overlap >= ON_SOMEONE, axis=0).tolist()
            self.people += [(time_s, box, met) for box, met in zip(labels.people, tracked, strict=False)]
            explained = (overlap >= ON_NOBODY).any(1) | beyond_labels(boxes, run.labels, frame)
            self.unlabelled += int(np.count_nonzero(~explained))
            for track, real in zip(tracks, explained, strict=True):
                if track.sighted:
                    balance[track.id] += 1 if real else -1
        self.false_ids = {number for number, lead in balance.items() if lead < 0}
        self.false_frames = sum(any(track.id in self.false_ids for track in tracks) for tracks in run.tracks)

    def delays_s(self) -> list[float]:
        """For each person, from their first label of TALL_PX to their first track. Infinite if none came."""
        labelled: dict[int | None, float] = {}
        tracked: dict[int | None, float] = {}
        for time_s, box, met in self.people:
            if _height(box) >= TALL_PX:
                labelled.setdefault(box.id, time_s)
            if met and box.id in labelled:
                tracked.setdefault(box.id, time_s)
        return [tracked.get(number, math.inf) - time_s for number, time_s in labelled.items() if number is not None]


def _height(box: Box) -> float:
    return round(box.bottom - box.top, 2)


def following_figures(runs: Sequence[Run]) -> dict[str, float]:
    """Of all the runs together. Shares are in percent."""
    judged = [_Judged(run) for run in runs]
    frames, seconds = sum(len(run.tracks) for run in runs), sum(run.seconds for run in runs)
    false = sum(len(run.false_ids) for run in judged)
    figures = {"frames": frames, "seconds": seconds, "false_tracks": false}
    if seconds > 0:
        figures["false_tracks_per_minute"] = 60 * false / seconds
    figures["frames_with_false_track"] = 100 * sum(run.false_frames for run in judged) / frames
    figures["unlabelled_per_frame"] = sum(run.unlabelled for run in judged) / frames
    for name, (least, most) in HEIGHTS.items():
        if met := [met for run in judged for _, box, met in run.people if least <= _height(box) < most]:
            figures |= {f"labels_{name}": len(met), f"tracked_{name}": 100 * sum(met) / len(met)}
    if delays := [delay for run in judged for delay in run.delays_s()]:
        finite = [delay for delay in delays if delay < math.inf]
        figures |= {"people": len(delays), "never_tracked": len(delays) - len(finite)}
        if finite:
            figures |= {"delay_s": float(np.median(finite)), "delay_s_90": float(np.percentile(finite, 90))}
    return figures
