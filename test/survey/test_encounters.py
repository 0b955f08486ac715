from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.survey.encounters import find_encounters
from cascade_fusion_ros.tools.survey.hard_negatives import label_frame
from cascade_fusion_ros.tools.survey.track_table import Measurement


def encounters(*tracks, in_metres=True, speed_m_s=0):
    """Each track is (first second, last second, metres ahead, metres to the left), and its id is its index."""
    entries, frames = [], {}
    for track_id, (first_s, last_s, x, y) in enumerate(tracks):
        left, height = 320 - 500 * y / x, 850 / x
        box = Box("person", left, 240, left + height / 3, 240 + height)
        position, distance_m = (complex(x, y), x) if in_metres else (None, None)
        for time_s in range(first_s, last_s + 1):
            frames.setdefault(time_s, []).append(
                Measurement(track_id, time_s, 0, box, position, -speed_m_s, None, None, None)
            )
        times = {"first_s": first_s, "last_s": last_s, "moment": {"time_s": last_s}}
        entries.append(
            {"id": track_id, "time_to_collision_s": None, "distance_m": distance_m, "height": height} | times
        )
    return find_encounters(entries, (frames[time_s] for time_s in sorted(frames)))


def test_tracks_close_in_time_and_position_are_one_encounter():
    group, found_again = [(0, 3, 11, 0), (0, 3, 10, 1), (1, 4, 12, -1)], (6, 8, 11.5, 0)
    across_the_road, far_ahead, later = (0, 3, 13, -9), (0, 3, 40, 0), (20, 22, 5, 0)
    for in_metres in (True, False):
        found = encounters(*group, found_again, across_the_road, far_ahead, later, in_metres=in_metres)
        assert found == [[6], [1, 0, 3, 2], [4], [5]]


def test_people_whom_a_moving_vehicle_passes_in_turn_are_separate_encounters():
    assert encounters((0, 0, 10, 2), (2, 2, 10, 2), speed_m_s=10) == [[0], [1]]
    assert encounters((0, 0, 30, 2), (2, 2, 10, 2), speed_m_s=10) == [[1, 0]]


def test_a_busy_street_is_not_one_encounter_and_every_track_is_in_one():
    found = encounters(*((second, second + 2, 10 + second % 7 / 10, 0) for second in range(120)))
    assert sorted(track for encounter in found for track in encounter) == list(range(120))
    assert max(max(encounter) - min(encounter) for encounter in found) <= 22


def test_only_the_marked_track_becomes_background():
    def box(left, score):
        return Box("person", left, 0, left + 10, 30, score)

    trunk, walker, missed_now, weak, untracked = box(0, 0.9), box(50, 0.8), box(100, 0.7), box(150, 0.2), box(200, 0.6)
    labels, ignored = label_frame([box(1, 0.9)], [box(51, 0.8), missed_now], [trunk, walker, weak, untracked])
    assert (labels, ignored) == ([walker, missed_now], [weak, untracked])
    # A person in front of the trunk is neither taught as background nor as a certain label.
    assert label_frame([trunk], [box(2, 0.9)], [box(2, 0.9)]) == ([], [box(2, 0.9)])
