"""Opening a bag, videos or folders of images as a `Source`."""

from collections.abc import Sequence
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, cameras_of
from cascade_fusion_ros.cameras.topics import THERMAL_TOPIC
from cascade_fusion_ros.tools.datasets.folders import PairFiles, SampleFiles, check_distinct, find_frames, match_folders
from cascade_fusion_ros.tools.datasets.layouts import THERMAL_NAMES, VISIBLE_NAMES
from cascade_fusion_ros.tools.recordings import video
from cascade_fusion_ros.tools.recordings.bag_files import is_bag
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.folder import FolderSource
from cascade_fusion_ros.tools.recordings.source import Source


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def still_pairs(visible: Path, thermal: Path) -> list[PairFiles]:
    """The pairs in two image files, or in two folders."""
    for path in (visible, thermal):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if visible.is_dir() != thermal.is_dir() or is_video(visible) != is_video(thermal):
        raise InputError(f"{visible} and {thermal} must be two images, two folders or two videos")
    return match_folders(visible, thermal) if visible.is_dir() else [PairFiles(visible.stem, visible, thermal)]


def open_source(
    paths: Sequence[Path],
    fps: float = 30,
    topics: tuple[str | None, str | None] = (None, None),
    cameras: str = "both",
    points: str = "none",
) -> Source:
    """One path is a bag, a video, or a folder. Two paths are the visible and the thermal recording.

    `cameras` is the parameter of that name. `topics` and `points` select the topics of a bag, as in `BagSource`.
    """
    rig = cameras_of(cameras)
    if len(paths) > 2:
        raise InputError("give one recording, or the visible and the thermal one")
    if len(paths) == 2:
        check_distinct(*paths)
        if all(map(is_video, paths)):
            return video.VideoSource({camera: paths[CAMERAS.index(camera)] for camera in rig})
        return FolderSource(still_pairs(*paths), fps, rig)
    (path,) = paths
    if is_video(path):
        return video.VideoSource({_only_camera(path, rig): path})
    if not path.is_dir() or is_bag(path):
        return BagSource(path, *topics, cameras, points)
    videos = {camera: x for camera in rig for x in path.iterdir() if is_video(x) and _named_camera(x) == camera}
    if videos:
        return video.VideoSource(videos)
    return FolderSource(_frame_files(path, rig), fps, rig)


def _named_camera(path: Path) -> Camera | None:
    name = path.stem.lower()
    return "visible" if name in VISIBLE_NAMES else "thermal" if name in THERMAL_NAMES else None


def _only_camera(path: Path, rig: Sequence[Camera]) -> Camera:
    if len(rig) == 1:
        return rig[0]
    if camera := _named_camera(path) or ("thermal" if THERMAL_TOPIC.search(path.stem.lower()) else None):
        return camera
    raise InputError(f"cannot tell which camera {path} is from; set cameras to thermal or visible")


def _frame_files(folder: Path, rig: Sequence[Camera]) -> Sequence[SampleFiles]:
    """If the rig has one camera, images whose paths name no camera are that camera's."""
    sets = find_frames(folder)
    if len(rig) == 1 and len(sets) == 1 and not any(path.is_dir() for path in folder.iterdir()):
        paths = [(x.name, getattr(x, rig[0]) or x.visible or x.thermal) for x in sets[0]]
        return [SampleFiles(name, *((path, None) if rig[0] == "visible" else (None, path))) for name, path in paths]
    samples = [x for each in sets for x in each if any(getattr(x, camera) for camera in rig)]
    if not samples:
        raise InputError(f"{folder} holds no {rig[0]} images")
    most_complete = max(samples, key=lambda x: bool(x.visible) + bool(x.thermal))
    return [x for x in samples if all(getattr(x, camera) for camera in rig if getattr(most_complete, camera))]
