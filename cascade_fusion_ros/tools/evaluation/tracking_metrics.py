"""How many people were tracked, how soon, and how many tracks were false. Predicted tracks count too."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.evaluation.runs import Run, outside_labelled_area, overlaps

# These IoUs are loose, since an error of one pixel is much of a distant person's box. A box between the two is a poor
# one of a real person: it neither counts as tracking them nor as false.
TRACKED_IOU, FALSE_IOU = 0.3, 0.1
TALL_PX = 25
HEIGHTS = {"25_up": (TALL_PX, math.inf), "0_25": (0, TALL_PX), "25_50": (TALL_PX, 50), "50_up": (50, math.inf)}


class _Matches:
    """Which ground-truth boxes of a run were tracked, and which of its tracks were false."""

    def __init__(self, run: Run) -> None:
        self.people: list[tuple[float, Box, bool]] = []  # the time, the label, and whether a track lay on it
        self.unlabelled = 0
        balance: dict[int, int] = defaultdict(int)  # a track's detections on a label, minus those on none
        for frame, (time_s, tracks) in enumerate(zip(run.times_s, run.tracks, strict=True)):
            labels, boxes = run.labels.at(frame), [track.box for track in tracks]
            overlap = overlaps(boxes, labels.people + labels.ignored)
            tracked = np.any(overlap >= TRACKED_IOU, axis=0).tolist()
            self.people += [(time_s, box, hit) for box, hit in zip(labels.people, tracked, strict=False)]
            explained = (overlap >= FALSE_IOU).any(1) | outside_labelled_area(boxes, run.labels, frame)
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
        for time_s, box, hit in self.people:
            if _height(box) >= TALL_PX:
                labelled.setdefault(box.id, time_s)
            if hit and box.id in labelled:
                tracked.setdefault(box.id, time_s)
        return [tracked.get(number, math.inf) - time_s for number, time_s in labelled.items() if number is not None]


def _height(box: Box) -> float:
    return round(box.bottom - box.top, 2)


def measure_tracking(runs: Sequence[Run]) -> dict[str, float]:
    """The metrics of all the runs together. Fractions are in percent."""
    matched = [_Matches(run) for run in runs]
    frames, seconds = sum(len(run.tracks) for run in runs), sum(run.seconds for run in runs)
    false = sum(len(run.false_ids) for run in matched)
    hitrics = {"frames": frames, "seconds": seconds, "false_tracks": false}
    if seconds > 0:
        hitrics["false_tracks_per_minute"] = 60 * false / seconds
    hitrics["frames_with_false_track"] = 100 * sum(run.false_frames for run in matched) / frames
    hitrics["unlabelled_per_frame"] = sum(run.unlabelled for run in matched) / frames
    for name, (low, high) in HEIGHTS.items():
        if hit := [hit for run in matched for _, box, hit in run.people if low <= _height(box) < high]:
            hitrics |= {f"labels_{name}": len(hit), f"tracked_{name}": 100 * sum(hit) / len(hit)}
    if delays := [delay for run in matched for delay in run.delays_s()]:
        finite = [delay for delay in delays if delay < math.inf]
        hitrics |= {"people": len(delays), "never_tracked": len(delays) - len(finite)}
        if finite:
            hitrics |= {"delay_s": float(np.median(finite)), "delay_s_90": float(np.percentile(finite, 90))}
    return hitrics
