"""The survey's page, which needs no server or network: each bag's timeline, and a card for each encounter."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import jinja2

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.tools.survey import review
from cascade_fusion_ros.tools.survey.encounters import URGENT_S, track_urgency
from cascade_fusion_ros.tools.survey.results import TIMELINE_CELLS, Summary, read_summary, timeline_cell

PAGE = "index.html"
_MIN_WALL_CLOCK_S = 365 * 86400  # an earlier time counts from the start of a simulation or a computer


def write_page(path: Path, survey: Path, names: Sequence[str], failures: Mapping[str, str]) -> dict[str, str]:
    """Show the results of these bags in the folder `survey`. `failures` says why some of them have none.

    Returns what is wrong with each bag that is not shown whole.
    """
    bags, broken = list[Summary](), dict(failures)
    for name in (name for name in names if name not in failures):
        try:
            bag: Summary = read_summary(survey / name) | {"name": name, "index": len(bags)}
            bags.append(bag | {"review": review.unmarked_bag(survey / name, bag)})
            broken |= {name: bag["damage"]} if bag["damage"] else {}
        except (InputError, OSError) as error:
            broken[name] = one_line(error)
    broken = {name: broken[name] for name in names if name in broken}  # the workers finish in any order
    encounters = [encounter for bag in bags for encounter in _encounters(bag)]
    encounters.sort(key=lambda encounter: track_urgency(encounter["tracks"][0]))
    for number, encounter in enumerate(encounters, 1):
        encounter["number"] = number
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["link"] = lambda name: quote(os.fsencode(name))
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("page.html").generate(
        bags=[bag | _timeline(bag) for bag in bags],
        encounters=encounters,
        broken=broken,
        urgent_s=URGENT_S,
        most_people=max((max(bag["people_timeline"]) for bag in bags), default=0),
        review={"format": review.FORMAT, "format_version": review.FORMAT_VERSION, "bags": [x["review"] for x in bags]},
    )
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)
    return broken


def _encounters(bag: Summary) -> list[Summary]:
    """Describe the bag's encounters for their cards. The bag keeps them, the most urgent first, as `cards`."""
    by_id = {track["id"]: track for track in bag["people"] + bag["others"]}
    people, start_s = {track["id"] for track in bag["people"]}, bag["start_time_s"] or 0
    cards = bag["cards"] = []
    for track_ids in bag["encounters"]:
        tracks = [by_id[x] | {"is_person": x in people} for x in track_ids]
        moment = tracks[0]["moment"]
        time_of_day = datetime.fromtimestamp(start_s + moment["time_s"], timezone.utc)
        cards.append(
            {
                "bag": bag,
                "tracks": tracks,
                "moment": moment,
                "time_of_day": time_of_day if start_s >= _MIN_WALL_CLOCK_S else None,
                "first_s": min(track["first_s"] for track in tracks),
                "last_s": max(track["last_s"] for track in tracks),
                "closest_m": _least(tracks, "distance_m"),
                "least_time_to_collision_s": _least(tracks, "time_to_collision_s"),
            }
        )
    return list(cards)


def _least(tracks: Sequence[Summary], key: str) -> float | None:
    return min((track[key] for track in tracks if track[key] is not None), default=None)


def _timeline(bag: Summary) -> Summary:
    """The runs of equal cells in the bag's two lanes, each with its length."""

    def paint(lane: list[int | None], index: int, start_s: float, end_s: float) -> None:
        first, last = (timeline_cell(x, bag["seconds"]) for x in (start_s, end_s))
        lane[first : last + 1] = [index] * (last + 1 - first)

    cards: list[int | None] = [None] * TIMELINE_CELLS
    faults: list[int | None] = [None] * TIMELINE_CELLS
    # What is painted later lies on top: the more urgent encounter, and an error over a warning.
    for index, card in reversed(list(enumerate(bag["cards"]))):
        paint(cards, index, card["first_s"], card["last_s"])
    for index, fault in sorted(enumerate(bag["faults"]), key=lambda x: x[1]["level"] == "ERROR"):
        paint(faults, index, fault["start_s"], fault["end_s"])
    people = zip(bag["people_timeline"], cards, strict=True)
    return {
        "people_runs": [(count, card, len(list(run))) for (count, card), run in groupby(people)],
        "fault_runs": [(fault, len(list(run))) for fault, run in groupby(faults)],
    }
